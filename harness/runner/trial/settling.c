/* Watching for new highs and lows, rather than for any change, lets a swinging clock settle too. */
#include "harness/runner/trial/settling.h"

static const double tolerance = 0.02;

bool st_is_slower(double speed, double than) {
    return speed < (1 - tolerance) * than;
}

bool st_settling_add(st_settling *settling, const st_step_time *time) {
    double ms = st_step_ms(time), speed = time->clock_mhz > 0 ? time->clock_mhz : 1 / ms;
    bool is_high = st_is_slower(settling->high, speed);
    if (is_high)
        settling->high = speed;
    if (is_high || st_is_slower(speed, settling->low)) {
        settling->low = speed;
        settling->steady_ms = 0;
        settling->steady_runs = 0;
    }
    settling->steady_ms += ms;
    settling->steady_runs++;
    settling->spent_ms += ms;
    settling->runs++;
    return (settling->steady_ms >= ST_STEADY_MS && settling->steady_runs > 1) ||
           settling->spent_ms >= ST_MOST_SETTLING_MS || settling->runs >= ST_MOST_SETTLING_RUNS;
}
