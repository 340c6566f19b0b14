/* The time/memory curve, as `tune` and `show` print it. */
#pragma once

#include "results/results.h"

/* A line for each budget. The trials are one workload's, in the order of `st_trial_row_compare`. */
void st_print_curve(const st_trial_row *trials, int32_t count, const st_results *results);
