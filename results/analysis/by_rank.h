/* What each rank of a trial's group took, from the trial's samples. */
#pragma once

#include "results/results.h"

/* A list with an object for each rank that has samples of the trial, in the order of the ranks:
 * `trial`, `rank`, `steps`, the medians of `step_ms`, of its phases and of its waits, and the
 * largest `measured_peak_bytes`. Times are raw. NULL when memory runs out. */
json_t *st_by_rank_to_json(const st_sample_row *samples, int32_t count, int64_t trial);

/* That list for the trial whose samples stand for this one. It is empty for a trial of one rank. */
json_t *st_trial_by_rank_to_json(const st_results *results, const st_trial_row *trial);
