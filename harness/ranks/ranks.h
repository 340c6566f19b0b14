/* A command on all ranks of an MPI job, or on one process without: every rank supervises a runner
 * and does the tasks that it is sent, and rank 0 also leads. */
#pragma once

#include "harness/ranks/dispatch.h"
#include "harness/ranks/display.h"
#include "harness/ranks/worker.h"

#define ST_HOW_TO_RESUME "to go on, run the same command with --resume"

/* What rank 0 leads with. It must keep its own worker going while it waits. */
typedef struct {
    st_worker worker;
    st_display *display;
} st_ranks;

typedef st_status st_leader(const st_settings *settings, st_ranks *ranks, st_error *error);

/* Starts MPI if the command uses ranks and a launcher is there, and calls `lead` on rank 0. SIGINT,
 * SIGTERM, SIGHUP or SIGUSR1 on any rank becomes a plea to stop. That, and a rank that stops
 * answering, give ST_STOPPED. */
st_status st_lead_ranks(const st_settings *settings, st_display *display, st_leader *lead,
                        st_error *error);

/* For a leader without a tuner: keeps rank 0's worker going until every report on a task has come,
 * and warns of the notices that `told` lacks. */
st_status st_ranks_await(st_ranks *ranks, st_dispatch *dispatch, json_t *told, st_error *error);

/* Fails if two ranks have one device that cannot be shared. `identities` goes by rank. */
st_status st_check_devices_apart(const st_transport *transport, const char *const *identities,
                                 st_error *error);
