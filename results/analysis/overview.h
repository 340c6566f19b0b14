/* A whole run as one JSON object, as `show --json` and `tune --json` print it. */
#pragma once

#include "results/results.h"

/* {"complete": ..., "best": [...], "trials": [...], "curve": [...]}. NULL when memory runs out. */
json_t *st_results_to_json(const st_results *results);
