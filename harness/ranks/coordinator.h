/* Rank 0's side of a tuning: asks the tuner for a task for each idle group, its own included, sends
 * it, and tells the tuner what the group reports. */
#pragma once

#include "harness/ranks/dispatch.h"

/* Set the first four and zero the rest. */
typedef struct {
    st_transport *transport;
    st_tuner *tuner;
    const json_t *opens; /* a list of the request that opens each setup */
    st_display *display;

    st_pool pool;
    json_t *told;            /* the notices that the user has had */
    st_dispatch *dispatches; /* by group; NULL until it has started */
    ST_LIST(int) idle;       /* groups for which the tuner had nothing */
} st_coordinator;

/* Takes one report if there is one, and hands out the work that it frees. Never waits. Sets
 * `stirred` if anything happened. */
st_status st_coordinator_step(st_coordinator *self, double now_seconds, bool *stirred,
                              st_error *error);

void st_coordinator_release(st_coordinator *self);
