/* The settings of a search, as its results store them: what was asked for, and what that came to.
 * docs/reference/results.md lists the keys. */
#pragma once

#include "harness/settings/workloads.h"
#include "harness/tuner/survey.h"

#include <time.h>

#define ST_CREATED_FORMAT "%Y-%m-%dT%H:%M:%SZ"

/* Fills in the run's row, with text in the workloads' pool. A file that has been written since it
 * `started` is a runner's output, and not its input. */
st_status st_describe_run(st_workloads *workloads, const st_survey *survey, struct timespec started,
                          st_run_row *run, st_error *error);

/* That row's settings. NULL when memory runs out. */
json_t *st_describe_settings(st_workloads *workloads, const st_survey *survey);
