/* Times single calls and swaps on a device, through its functions alone, and remembers the answers.
 * It loads programs of its own, so the device must have none loaded. */
#pragma once

#include "core/base/map.h"
#include "kernels/device.h"

/* Set the first three members, and leave the rest 0. */
typedef struct {
    st_device *device;
    void (*progress)(void *context, double expected_seconds); /* or NULL */
    void *progress_context;

    st_pool pool;
    st_map known; /* by the call's signature */
    double swap_bytes_per_second;
    bool has_settled;
    double settled_mhz; /* the device's clock when it last had */
} st_stopwatch;

void st_stopwatch_release(st_stopwatch *stopwatch);

/* NaN if the call cannot be run by itself, as when the device has no room for it. */
double st_stopwatch_seconds(st_stopwatch *stopwatch, const st_instruction *call);

/* The mean of both directions, tried with a buffer of at most `most_bytes`, or of one page. The
 * device's own figure if it cannot swap. */
double st_stopwatch_swap_rate(st_stopwatch *stopwatch, int64_t most_bytes);
