/* The rows that set each winner against its baselines. */
#pragma once

#include "harness/tuner/state.h"

/* Tells the listener of them, once every trial has its last figures. */
st_status st_record_baselines(st_tuner *tuner, st_error *error);

/* Whether a plan that was made without the contest's budget has turned out not to need more. */
static inline bool st_budget_is_idle(const st_contest *contest, const st_trial *unbudgeted) {
    return unbudgeted->row.planned_peak_bytes >= 0 &&
           unbudgeted->row.planned_peak_bytes <= contest->budget_bytes;
}
