/* Which trial leads a contest. */
#pragma once

#include "harness/tuner/state.h"

/* Of the contest's own trials, as the results would judge them now; or NULL. */
const st_trial *st_winner_of(const st_tuner *tuner, int32_t contest);

/* The trial from which the search goes on, which may be one of a smaller budget; or NULL. */
const st_trial *st_leader_of(const st_tuner *tuner, int32_t contest);
