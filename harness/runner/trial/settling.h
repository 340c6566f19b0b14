/* Whether a device has come to its steady speed. A GPU's clock climbs from idle once it has work,
 * and may then sink to what its power cap allows, around which it swings. */
#pragma once

#include "kernels/device.h"

enum {
    ST_STEADY_MS = 100,         /* of work without a new high or low: then it has settled */
    ST_MOST_SETTLING_MS = 1500, /* of work, after which it is taken as it is */
    ST_MOST_SETTLING_RUNS = 2000,
};

/* Start with `{0}`. */
typedef struct {
    double high, low; /* the highest speed so far, and the lowest since then */
    double steady_ms, spent_ms;
    int runs, steady_runs;
} st_settling;

/* Takes the time of one more run of the same work, and says whether there have been enough. It goes
 * by the device's clock rate, and by the run's time where the device does not tell that. */
bool st_settling_add(st_settling *settling, const st_step_time *time);

/* Whether a speed is lower than another by more than the noise in reading it. */
bool st_is_slower(double speed, double than);
