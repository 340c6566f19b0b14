/* Tells a change in speed from noise. docs/reference/comparing.md gives the method. */
#pragma once

#include "core/base/pool.h"
#include "results/analysis/pair.h"

/* Judges each of a workload's pairs, of which there is at least one, and the workload as a whole.
 * The intervals of all `workloads` hold together. False when memory runs out. */
bool st_judge_changes(st_timed_pair *pairs, int32_t count, int32_t workloads, double threshold,
                      st_change *whole);
