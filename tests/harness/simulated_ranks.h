/* An exhaustive tuning by the real coordinator and tuner, on ranks that only pretend: a trial takes
 * them a second of virtual time, and anything else a millisecond. */
#pragma once

#include "results/store/recorder.h"

typedef struct {
    int64_t trials;
    /* Of the ranks' time from the first trial's start to the last one's end. The clock also
     * advances by TEST_MESSAGE_SECONDS for each report that rank 0 takes, so it can be the
     * bottleneck. */
    double busy_share;
} test_simulation;

/* What rank 0 is charged for each report. benchmarks/programs/scale.c measures what it really
 * takes. */
#define TEST_MESSAGE_SECONDS 0.3e-3

/* At least `trials` are run. `recorder` may be NULL. Aborts on any failure. */
test_simulation test_simulate(int ranks, int trials, st_recorder *recorder);
