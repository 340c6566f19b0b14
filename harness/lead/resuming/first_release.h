/* Resuming a run that the first release began. That stored less to compare with, and checked some
 * trials less well than they are checked today. */
#pragma once

#include "harness/settings/workloads.h"
#include "harness/tuner/survey.h"

/* `then` is a run's stored settings. */
bool st_is_of_first_release(const json_t *then);

/* Changes today's settings, `now`, where they differ from those only by the release. */
void st_first_release_align(const st_settings *settings, json_t *then, json_t *now);

/* Fails if a file may have changed since. Else sets back the trials that have to run again. */
st_status st_first_release_take_over(const st_workloads *workloads, const st_survey *survey,
                                     st_results *results, st_error *error);
