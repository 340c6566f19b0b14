/* A rank's part in the collectives of one task.
 *
 * Before each collective the members vote: each says what its runner asks for, or that its runner
 * has finished or died. Only if all ask for the same does the collective take place. The first vote
 * that fails is the last for all of them, so nobody waits for a member that has gone. */
#pragma once

#include "harness/mpi/transport.h"
#include "harness/ranks/supervisor.h"

typedef struct {
    bool open; /* the last vote is still to come */
    st_peers peers;
    bool voting, asked;
    st_relay_call call;
    int64_t vote[ST_VOTE_FIELDS];
} st_attendance;

/* Moves things along without waiting for another rank. `runner` is NULL once it has finished or
 * died. Sets `stirred` if anything happened. */
st_status st_attend(st_attendance *self, st_transport *transport, st_supervisor *runner,
                    bool *stirred, st_error *error);
