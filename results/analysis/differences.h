/* What differs between the circumstances of two runs. */
#pragma once

#include "results/results.h"

/* An array of sentences, each with what to do. NULL when memory runs out. */
json_t *st_run_differences(const st_results *before, const st_results *after);
