/* The tuner's contests and trials: making them, finding them by key, and ruling them out. */
#pragma once

#include "harness/tuner/state.h"

/* One for each workload and distinct budget, once the survey has those. */
st_status st_list_contests(st_tuner *tuner, st_error *error);

/* In the key of an inherited trial, whose own candidate may also have a trial in that contest. */
#define ST_NO_CANDIDATE ((st_candidate){{-1}})

/* NULL if there is none. */
st_trial *st_trial_find(const st_tuner *tuner, const st_trial_key *key);

/* A blank trial with that id, or with -1 a new one. It can be found by its key, unless that is
 * taken. */
st_status st_trial_create(st_tuner *tuner, const st_trial_key *key, int64_t id, st_trial **trial,
                          st_error *error);

/* Adds the trial of that key to the wave, unless it has been proposed before. */
st_status st_propose(st_tuner *tuner, const st_trial_key *key, st_error *error);

bool st_is_proposed(const st_tuner *tuner, const st_trial_key *key);

/* Adds an unlisted trial to the wave, to be planned for that budget. */
st_status st_propose_unlisted(st_tuner *tuner, const st_trial_key *key, int64_t budget_bytes,
                              st_trial **trial, st_error *error);

/* False for a candidate of the solver's whose other knobs the runner keeps from the solver. */
bool st_suits_solver(const st_tuner *tuner, const st_trial_key *key);

/* Keeps a plan file as the trial's, in place of any other. */
st_status st_keep_plan(st_trial *trial, const json_t *file, st_error *error);

st_status st_rule_out(st_tuner *tuner, st_trial *trial, st_row_status status, st_error *error,
                      const char *format, ...) ST_PRINTF(5);

/* The status of a trial whose task failed so. */
st_row_status st_status_after(st_status failure);

/* recalling.c: takes over what earlier attempts found, and proposes the trials that ran in them. */
st_status st_recall(st_tuner *tuner, const st_results *earlier, st_error *error);
