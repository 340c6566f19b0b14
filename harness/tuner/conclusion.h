/* The end of a search. */
#pragma once

#include "harness/tuner/state.h"

/* Gives every trial that was planned its last word, and each budget the winner of the next smaller.
 * With nothing to time, it fails instead if the budget or the knobs are to blame. */
st_status st_conclude(st_tuner *tuner, st_error *error);
