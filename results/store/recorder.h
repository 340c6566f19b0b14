/* Keeps a run's results safe: in memory, in the journal, and in the results file, which is
 * refreshed while the run goes on. Until a trial has run, an earlier run's files stay as they are.
 */
#pragma once

#include "results/results.h"

typedef struct st_recorder st_recorder;

/* What to do where the output exists. */
typedef enum { ST_EXISTING_REFUSE, ST_EXISTING_OVERWRITE, ST_EXISTING_RESUME } st_existing;

/* Claims `path` and its journal. Fails with ST_BAD_INPUT if they cannot be written, belong to a run
 * in progress, or exist and are to be refused. */
st_status st_recorder_create(const char *path, st_existing existing, st_recorder **recorder,
                             st_error *error);

/* Leaves the journal only if it holds trials of a run that was not finished. */
void st_recorder_destroy(st_recorder *recorder);

/* Whether the results start with those of an earlier attempt. */
bool st_recorder_resumes(const st_recorder *recorder);

/* Give these their run and this attempt's ranks before the first trial. */
st_results *st_recorder_results(st_recorder *recorder);

/* `ran` says that it brings news of a measurement, which is on the disk when this returns. */
st_status st_recorder_add(st_recorder *recorder, const st_trial_record *record, bool ran,
                          st_error *error);
st_status st_recorder_add_flow(st_recorder *recorder, const char *workload, const st_flow *flow,
                               st_error *error);

/* Call it often. It rewrites the results file if that is behind, but so seldom that writing takes
 * at most a twentieth of the run, however large the file grows. */
st_status st_recorder_refresh(st_recorder *recorder, st_error *error);

/* Brings the file up to date, for a run that stops early. */
st_status st_recorder_flush(st_recorder *recorder, st_error *error);

/* Writes the complete file, which makes the journal needless. */
st_status st_recorder_finish(st_recorder *recorder, bool cut_short, st_error *error);

/* Reads a results file or a journal. For an unfinished run, takes its journal if that is ahead. */
st_status st_results_load(const char *path, st_results *results, st_error *error);
