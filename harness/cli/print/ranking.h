/* The ranking that `tune` and `show` print. */
#pragma once

#include "harness/settings/settings.h"
#include "results/results.h"

/* For each workload and budget, a table of the trials and the answer; or with
 * `json`, one object. `path` is the results file, as the user would type it. */
st_status st_print_ranking(const st_results *results, const char *path, const st_settings *settings,
                           st_error *error);

/* That object. NULL when memory runs out. */
json_t *st_ranking_to_json(const st_results *results, const char *path);

typedef struct {
    char text[256];
} st_trial_label;

/* "checkpoint=block" */
st_trial_label st_trial_name(const st_trial_row *trial);
