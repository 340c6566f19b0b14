/* A whole run as one JSON object, as `show --json` and `tune --json` print it. */
#pragma once

#include "results/results.h"

/* Has "complete", "cut_short", "best", "trials", "baselines" and "curve". NULL when memory runs
 * out, like the next. */
json_t *st_results_to_json(const st_results *results);

json_t *st_baselines_to_json(const st_results *results);
