/* Messages between ranks. A transport is a table of functions and whatever state its kind keeps
 * after it. No call waits for another rank, apart from those that say so. Once a rank has stopped
 * answering, all that receive or wait fail with ST_STOPPED, and name it. */
#pragma once

#include "core/base/error.h"

#include <jansson.h>
#include <stdbool.h>

/* Rank 0 is both, and writes to itself as to any other rank. */
typedef enum { ST_TO_WORKER, ST_TO_COORDINATOR, ST_CHANNEL_COUNT } st_channel;

typedef struct {
    char host[256];
    int host_ranks; /* how many ranks are on that host */
} st_place;

/* The ranks with which a rank reduces: its group of consecutive ranks, or all. */
typedef enum { ST_PEERS_GROUP, ST_PEERS_ALL } st_peers;

enum { ST_VOTE_FIELDS = 5 };

typedef struct st_transport st_transport;

typedef struct {
    /* Messages from one rank on one channel arrive in order. */
    st_status (*send)(st_transport *transport, int rank, st_channel channel, json_t *message,
                      st_error *error);
    /* Sets `message` to one that has arrived, which the caller owns, or to NULL. Calling it also
     * moves sent messages along. */
    st_status (*receive)(st_transport *transport, st_channel channel, int *rank, json_t **message,
                         st_error *error);
    /* With `together`, waits until every rank has called it so, and drops what was not received.
     * Without, this rank walks out, and the launcher ends the others. */
    st_status (*destroy)(st_transport *transport, bool together, st_error *error);

    /* The rest are NULL where there is only one rank. */

    /* Every rank calls this, and waits for the others. `size` divides their number. */
    st_status (*form_groups)(st_transport *transport, int size, st_error *error);
    /* Replaces each field by its maximum over the peers, by the time the vote is over. */
    void (*start_vote)(st_transport *transport, st_peers peers, int64_t vote[ST_VOTE_FIELDS]);
    st_status (*poll_vote)(st_transport *transport, bool *over, st_error *error);
    /* These work in place, and wait, so they are for when a vote has shown that all are coming. */
    st_status (*sum)(st_transport *transport, st_peers peers, float *values, int64_t count,
                     st_error *error);
    st_status (*gather)(st_transport *transport, st_peers peers, void *all, int64_t bytes_each,
                        st_error *error);
} st_transport_functions;

struct st_transport {
    const st_transport_functions *functions;
    int rank, size, group_size;
    int host_rank, host_ranks; /* among the ranks of this host, and their number */
    int own_tasks;             /* that this rank has sent to itself and not yet received */
    const st_place *places;    /* on rank 0: one for each rank; elsewhere only rank 0's */
    char library[64];          /* "Open MPI v4.1.4", or "" */
    /* The threads that every rank can have without competing for cores. It is the same on all,
     * because their timings are compared. 0 for as many as the affinity mask allows. */
    int threads;
    int idle_cores;  /* of this host, to which the launcher has bound no rank */
    bool is_watched; /* a rank that stops answering would be noticed */
};

static inline int st_peers_size(const st_transport *transport, st_peers peers) {
    return peers == ST_PEERS_GROUP ? transport->group_size : transport->size;
}

/* MPI if a launcher started this process. Otherwise one rank that starts no MPI, which would take
 * 380 ms and fail where ssh is missing. A rank that is silent for `timeout_seconds` is lost. */
st_status st_transport_create(double timeout_seconds, st_transport **transport, st_error *error);

/* The two kinds. */
st_status st_transport_create_mpi(double timeout_seconds, st_transport **transport,
                                  st_error *error);
st_status st_transport_create_single(st_transport **transport, st_error *error);

/* Takes the message. NULL counts as running out of memory. */
st_status st_transport_send(st_transport *transport, int rank, st_channel channel, json_t *message,
                            st_error *error);
