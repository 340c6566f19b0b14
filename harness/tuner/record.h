/* From a trial and its visits to a row of the results, which goes to the listener. */
#pragma once

#include "harness/tuner/state.h"

/* Adds the outcome of a visit by `group`, and records the trial. */
st_status st_record_visit(st_tuner *tuner, st_trial *trial, int group,
                          const st_task_outcome *outcome, st_error *error);

/* As the results hold it; NULL when memory runs out. */
const char *st_spell_candidate(st_pool *pool, const st_tuner *tuner, const st_trial *trial);

/* Records it as it stands. An unlisted trial only gets its figures. */
st_status st_record_trial(st_tuner *tuner, st_trial *trial, st_error *error);
