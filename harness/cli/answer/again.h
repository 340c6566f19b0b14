/* The `tune` command of a run, changed so that it helps where the run did not. */
#pragma once

#include "harness/cli/answer/writer.h"

/* Goes on with a search that was stopped or cut short. */
st_next_step st_step_to_resume(st_writer *self);

/* A new search in which `option` has that value, or is left out if that is NULL. Its results go
 * beside those of the writer's path, or if that is NULL, where the run's would have gone. `purpose`
 * is as in "To search within 2 GiB". */
st_next_step st_step_to_search_again(st_writer *self, const char *purpose, const char *option,
                                     const char *value);

/* `trial` is one that needs so much, or NULL if the run left none. */
st_next_step st_step_to_raise_budget(st_writer *self, const st_trial_row *trial,
                                     int64_t needed_bytes);

/* Results without a digest of an outside runner's command hold it as it was typed, with any secret.
 * Takes their parsed settings. */
bool st_may_hold_secrets(const json_t *settings);
