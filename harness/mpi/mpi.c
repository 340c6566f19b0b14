/* The transport over MPI. An MPI call that fails ends the job, as MPI's default handler does: no
 * rank could carry on. Waiting calls such as MPI_Recv spin on a core and would spoil the timings,
 * so messages are sent without waiting and probed for. */
#include "harness/mpi/cores.h"
#include "harness/mpi/library.h"
#include "harness/mpi/transport.h"
#include "harness/mpi/watch.h"

#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CLOSING_PAUSE_MICROSECONDS = 500 };

typedef struct outgoing {
    struct outgoing *next;
    MPI_Request request;
    char *text;
} outgoing;

/* A message whose sender may stop before all of it has come. */
typedef struct {
    MPI_Request request;
    char *text; /* NULL if there is none */
    int rank, length;
} incoming;

typedef struct {
    st_transport base;
    st_place *places;
    outgoing *sending;
    MPI_Comm communicators[2];
    MPI_Request vote;
    incoming receiving[ST_CHANNEL_COUNT];
    st_watch *watch; /* both NULL for one rank, and where MPI does not allow threads */
    st_pulse *pulse;
} mpi_transport;

/* Frees the messages that have been received. */
static void collect_sent(mpi_transport *mpi) {
    for (outgoing **link = &mpi->sending; *link;) {
        outgoing *message = *link;
        int done;
        MPI_Test(&message->request, &done, MPI_STATUS_IGNORE);
        if (done) {
            *link = message->next;
            free(message->text);
            free(message);
        } else {
            link = &message->next;
        }
    }
}

static st_status send_message(st_transport *transport, int rank, st_channel channel,
                              json_t *message, st_error *error) {
    mpi_transport *mpi = (mpi_transport *)transport;
    outgoing *sent = malloc(sizeof *sent);
    char *text = json_dumps(message, JSON_COMPACT);
    if (!sent || !text || strlen(text) > INT_MAX) {
        free(sent);
        free(text);
        return ST_OUT_OF_MEMORY(error);
    }
    *sent = (outgoing){.next = mpi->sending, .text = text};
    mpi->sending = sent;
    transport->own_tasks += rank == transport->rank && channel == ST_TO_WORKER;
    /* Synchronous, so that once it is done, it is known to have been received. */
    MPI_Issend(text, (int)strlen(text), MPI_CHAR, rank, (int)channel, MPI_COMM_WORLD,
               &sent->request);
    return ST_OK;
}

static st_status start_receiving(incoming *next, st_channel channel, st_error *error) {
    int arrived;
    MPI_Status envelope;
    MPI_Iprobe(MPI_ANY_SOURCE, (int)channel, MPI_COMM_WORLD, &arrived, &envelope);
    if (!arrived)
        return ST_OK;
    next->rank = envelope.MPI_SOURCE;
    MPI_Get_count(&envelope, MPI_CHAR, &next->length);
    if (!(next->text = malloc((size_t)next->length + 1)))
        return ST_OUT_OF_MEMORY(error);
    MPI_Irecv(next->text, next->length, MPI_CHAR, next->rank, (int)channel, MPI_COMM_WORLD,
              &next->request);
    return ST_OK;
}

static st_status receive_message(st_transport *transport, st_channel channel, int *rank,
                                 json_t **message, st_error *error) {
    mpi_transport *mpi = (mpi_transport *)transport;
    incoming *next = &mpi->receiving[channel];
    *message = NULL;
    ST_TRY(st_watch_check(mpi->watch, error));
    collect_sent(mpi);
    ST_TRY(start_receiving(next, channel, error));
    if (!next->text)
        return ST_OK;
    for (int whole = 0; !whole; MPI_Test(&next->request, &whole, MPI_STATUS_IGNORE))
        ST_TRY(st_watch_check(mpi->watch, error));
    *rank = next->rank;
    transport->own_tasks -= *rank == transport->rank && channel == ST_TO_WORKER;
    *message = json_loadb(next->text, (size_t)next->length, 0, NULL);
    free(next->text);
    next->text = NULL;
    return *message ? ST_OK : ST_FAIL(error, ST_FAILED, "cannot read a message of rank %d", *rank);
}

/* Drops messages until none is under way anywhere: a rank joins the barrier once its own have been
 * received (Hoefler, Siebert and Lumsdaine's nonblocking consensus). */
static st_status drain(mpi_transport *mpi, st_error *error) {
    MPI_Request barrier = MPI_REQUEST_NULL;
    for (int over = 0; !over; usleep(CLOSING_PAUSE_MICROSECONDS)) {
        for (int channel = 0; channel < ST_CHANNEL_COUNT; channel++) {
            json_t *message;
            ST_TRY(receive_message(&mpi->base, (st_channel)channel, &(int){0}, &message, error));
            json_decref(message);
        }
        if (barrier != MPI_REQUEST_NULL)
            MPI_Test(&barrier, &over, MPI_STATUS_IGNORE);
        else if (!mpi->sending)
            MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
    }
    return ST_OK;
}

/* A rank that walks out frees nothing: MPI and the watch go on using it until the process ends. */
static st_status destroy(st_transport *transport, bool together, st_error *error) {
    mpi_transport *mpi = (mpi_transport *)transport;
    if (!together)
        return ST_OK;
    ST_TRY(drain(mpi, error));
    if (mpi->watch) {
        st_watch_go_deaf(mpi->watch);
        st_pulse_destroy(mpi->pulse);
    }
    MPI_Finalize();
    st_watch_destroy(mpi->watch);
    free(mpi->places);
    free(mpi);
    return ST_OK;
}

static st_status form_groups(st_transport *transport, int size, st_error *error) {
    mpi_transport *mpi = (mpi_transport *)transport;
    transport->group_size = size;
    ST_TRY(st_watch_begin_wait(mpi->watch, error));
    MPI_Comm_split(MPI_COMM_WORLD, transport->rank / size, transport->rank,
                   &mpi->communicators[ST_PEERS_GROUP]);
    st_watch_end_wait(mpi->watch);
    return ST_OK;
}

static void start_vote(st_transport *transport, st_peers peers, int64_t vote[ST_VOTE_FIELDS]) {
    mpi_transport *mpi = (mpi_transport *)transport;
    MPI_Iallreduce(MPI_IN_PLACE, vote, ST_VOTE_FIELDS, MPI_INT64_T, MPI_MAX,
                   mpi->communicators[peers], &mpi->vote);
}

static st_status poll_vote(st_transport *transport, bool *over, st_error *error) {
    mpi_transport *mpi = (mpi_transport *)transport;
    ST_TRY(st_watch_check(mpi->watch, error));
    int done;
    MPI_Test(&mpi->vote, &done, MPI_STATUS_IGNORE);
    *over = done;
    return ST_OK;
}

/* Not MPI_Iallreduce, for which Open MPI has slower algorithms: this is part of a timed step. */
static st_status sum(st_transport *transport, st_peers peers, float *values, int64_t count,
                     st_error *error) {
    mpi_transport *mpi = (mpi_transport *)transport;
    ST_TRY(st_watch_begin_wait(mpi->watch, error));
    MPI_Allreduce(MPI_IN_PLACE, values, (int)count, MPI_FLOAT, MPI_SUM, mpi->communicators[peers]);
    st_watch_end_wait(mpi->watch);
    return ST_OK;
}

static st_status gather(st_transport *transport, st_peers peers, void *all, int64_t bytes_each,
                        st_error *error) {
    mpi_transport *mpi = (mpi_transport *)transport;
    ST_TRY(st_watch_begin_wait(mpi->watch, error));
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, (int)bytes_each, MPI_BYTE,
                  mpi->communicators[peers]);
    st_watch_end_wait(mpi->watch);
    return ST_OK;
}

static const st_transport_functions functions = {
    send_message, receive_message, destroy, form_groups, start_vote, poll_vote, sum, gather};

static cpu_set_t affinity_of(pid_t process) {
    cpu_set_t mask;
    if (sched_getaffinity(process, sizeof mask, &mask) != 0)
        CPU_ZERO(&mask);
    return mask;
}

static st_status divide_cores(st_transport *transport, MPI_Comm host, int host_ranks,
                              st_error *error) {
    cpu_set_t own = affinity_of(0), launcher = affinity_of(getppid());
    cpu_set_t *masks = calloc((size_t)host_ranks, sizeof *masks);
    if (!masks)
        return ST_OUT_OF_MEMORY(error);
    MPI_Allgather(&own, sizeof own, MPI_BYTE, masks, sizeof own, MPI_BYTE, host);
    int share = st_cores_share(&own, masks, host_ranks);
    transport->idle_cores = st_cores_idle(&launcher, masks, host_ranks);
    free(masks);
    MPI_Allreduce(&share, &transport->threads, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return ST_OK;
}

static st_status meet(mpi_transport *mpi, st_error *error) {
    mpi->places = calloc(mpi->base.rank == 0 ? (size_t)mpi->base.size : 1, sizeof *mpi->places);
    if (!mpi->places)
        return ST_OUT_OF_MEMORY(error);
    mpi->base.places = mpi->places;
    st_place own = {0};
    gethostname(own.host, sizeof own.host - 1);
    MPI_Comm host;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &own.host_ranks);
    MPI_Comm_rank(host, &mpi->base.host_rank);
    MPI_Gather(&own, sizeof own, MPI_BYTE, mpi->places, sizeof own, MPI_BYTE, 0, MPI_COMM_WORLD);
    MPI_Bcast(mpi->places, sizeof own, MPI_BYTE, 0, MPI_COMM_WORLD);
    mpi->base.host_ranks = own.host_ranks;
    ST_TRY(divide_cores(&mpi->base, host, own.host_ranks, error));
    MPI_Comm_free(&host);
    return ST_OK;
}

static st_status start_pulse(mpi_transport *mpi, int threading, st_error *error) {
    MPI_Allreduce(MPI_IN_PLACE, &threading, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    mpi->base.is_watched = threading >= MPI_THREAD_MULTIPLE;
    if (!mpi->base.is_watched || mpi->base.size == 1) {
        st_watch_destroy(mpi->watch);
        mpi->watch = NULL;
        return ST_OK;
    }
    mpi->pulse = st_pulse_create();
    return mpi->pulse ? st_watch_listen(mpi->watch, mpi->pulse, &mpi->base, error)
                      : ST_OUT_OF_MEMORY(error);
}

static st_status start(mpi_transport *mpi, double timeout_seconds, st_error *error) {
    ST_TRY(st_watch_create(timeout_seconds, &mpi->watch, error));
    int threading;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &mpi->base.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &mpi->base.size);
    mpi->communicators[ST_PEERS_GROUP] = MPI_COMM_SELF;
    MPI_Comm_dup(MPI_COMM_WORLD,
                 &mpi->communicators[ST_PEERS_ALL]); /* apart from the closing barrier */
    ST_TRY(meet(mpi, error));
    return start_pulse(mpi, threading, error);
}

st_status st_transport_create_mpi(double timeout_seconds, st_transport **transport,
                                  st_error *error) {
    mpi_transport *mpi = calloc(1, sizeof *mpi);
    if (!mpi)
        return ST_OUT_OF_MEMORY(error);
    mpi->base = (st_transport){.functions = &functions, .group_size = 1};
    snprintf(mpi->base.library, sizeof mpi->base.library, "%s", st_mpi_library().text);
    st_status status = start(mpi, timeout_seconds, error);
    if (status != ST_OK) {
        st_watch_destroy(mpi->watch);
        free(mpi->places);
        free(mpi);
        return status;
    }
    *transport = &mpi->base;
    return ST_OK;
}
