/* NCCL's nonblocking communicators, between processes, through files in the test's folder. In each
 * round every rank publishes one message and reads them all. Round 0 connects. */
#include "tests/cuda/standins/standin.h"

#include <limits.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_COMMUNICATORS = 256, MAX_GROUPED = 1024 };

/* Never reused, since a stream may still hold the work of an aborted one. */
struct ncclComm {
    ncclUniqueId id;
    int rank, size, rounds;
    int graphs; /* that hold its work. NCCL does not let go of it until they are destroyed. */
    bool connected, aborted, stalled, failed, finalizing, finalized;
};

typedef struct {
    ncclComm_t communicator;
    cudaStream_t stream;
    const float *from;
    float *to;
    size_t count;
    bool averages, captured;
    int round; /* 0 until it has been sent */
} reduction;

static struct ncclComm communicators[MAX_COMMUNICATORS];
static int communicator_count;
/* A group's calls reach their streams only once it has ended and its state has been asked for. */
static reduction grouped[MAX_GROUPED];
static int grouped_count;
static bool in_group;

typedef struct {
    char text[PATH_MAX];
} path;

static path message_path(const struct ncclComm *self, int round, int rank) {
    path result;
    snprintf(result.text, sizeof result.text, "%s/nccl.%s.%d.%d", standin_folder(),
             self->id.internal, round, rank);
    return result;
}

static bool all_have_sent(const struct ncclComm *self, int round) {
    for (int rank = 0; rank < self->size; rank++)
        if (access(message_path(self, round, rank).text, R_OK) != 0)
            return false;
    return true;
}

/* Every rank must have sent the same number of bytes. */
static void receive(const struct ncclComm *self, int round, int rank, void *to, size_t bytes) {
    FILE *file = fopen(message_path(self, round, rank).text, "rb");
    REQUIRE(file);
    REQUIRE(fread(to, 1, bytes, file) == bytes && fgetc(file) == EOF);
    fclose(file);
}

/* A message ends in a byte that says whether it comes from a graph. */
static void send(reduction *r, size_t bytes) {
    struct ncclComm *self = r->communicator;
    char *message = standin_copy(r->from, bytes);
    message[bytes] = (char)r->captured;
    r->round = ++self->rounds;
    standin_publish(message_path(self, r->round, self->rank).text, message, bytes + 1);
    free(message);
    if (r->round == 1) /* peers connect at their first collective */
        standin_work_for(STANDIN_FIRST_TIME_MS);
}

static bool reduce(void *state) {
    reduction *r = state;
    const struct ncclComm *self = r->communicator;
    size_t bytes = r->count * sizeof(float);
    if (self->aborted || self->stalled || (r->captured && standin_spoils_graph("stall")))
        return self->aborted;
    if (!r->round)
        send(r, bytes);
    if (!all_have_sent(self, r->round))
        return false;
    float *part = standin_copy(NULL, bytes);
    memset(r->to, 0, bytes);
    for (int rank = 0; rank < self->size; rank++) {
        receive(self, r->round, rank, part, bytes + 1);
        bool all_ranks_replay_or_none = ((char *)part)[bytes] == r->captured;
        REQUIRE(all_ranks_replay_or_none);
        for (size_t i = 0; i < r->count; i++)
            r->to[i] += r->averages ? part[i] / (float)self->size : part[i];
    }
    free(part);
    unlink(message_path(self, r->round - 1, self->rank).text); /* which all have read */
    standin_note_use("nccl");
    return true;
}

ncclResult_t ncclGetVersion(int *version) {
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclUnhandledCudaError ? "unhandled cuda error" : "invalid usage";
}

const char *ncclGetLastError(ncclComm_t comm) {
    REQUIRE(!comm || !comm->aborted);
    return "The stand-in knows no more";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    static int made;
    snprintf(uniqueId->internal, sizeof uniqueId->internal, "%d-%d", (int)getpid(), made++);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    REQUIRE(standin_folder() && communicator_count < MAX_COMMUNICATORS);
    REQUIRE(config->blocking == 0 && commId.internal[0] && rank >= 0 && rank < nranks);
    if (standin_sticky_error())
        return ncclUnhandledCudaError;
    *comm = &communicators[communicator_count++];
    **comm = (struct ncclComm){.id = commId, .rank = rank, .size = nranks};
    int gpu = standin_current_gpu();
    standin_publish(message_path(*comm, 0, rank).text, &gpu, sizeof gpu);
    standin_note_use("communicator");
    return rank % 2 ? ncclSuccess : ncclInProgress; /* neither means that it is ready */
}

static ncclResult_t connect_ranks(ncclComm_t self) {
    if (!all_have_sent(self, 0))
        return ncclInProgress;
    for (int rank = 0, gpu; rank < self->size; rank++) {
        receive(self, 0, rank, &gpu, sizeof gpu);
        if (rank != self->rank && gpu == standin_current_gpu())
            return ncclInvalidUsage;
    }
    self->connected = true;
    return ncclSuccess;
}

static bool launch(const reduction *r) {
    REQUIRE(r->captured == standin_is_captured(r->stream));
    if (r->captured)
        standin_capture_refers(&r->communicator->graphs);
    return !(r->captured && standin_spoils_graph("nccl")) &&
           standin_enqueue(r->stream, reduce, r, sizeof *r) == cudaSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    REQUIRE(comm && !comm->aborted && !in_group);
    *asyncError = comm->connected ? ncclSuccess : connect_ranks(comm);
    for (int i = 0; i < grouped_count && !comm->failed; i++)
        comm->failed = !launch(&grouped[i]);
    if (comm->failed)
        *asyncError = ncclUnhandledCudaError;
    grouped_count = 0;
    comm->finalized = comm->finalizing;
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    REQUIRE(comm && comm->connected && !comm->aborted && !comm->finalizing);
    REQUIRE(comm->graphs == 0);
    comm->finalizing = true;
    return standin_sticky_error() ? ncclUnhandledCudaError : ncclInProgress;
}

/* It would block on a communicator that is not known to be finalized. */
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    REQUIRE(comm && !comm->aborted && comm->finalized);
    comm->aborted = true;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    REQUIRE(comm && !comm->aborted);
    REQUIRE(comm->graphs == 0);
    standin_note_use("abort");
    comm->aborted = true;
    return ncclSuccess;
}

/* In C, the empty parentheses of nccl.h make no prototypes. */
ncclResult_t ncclGroupStart(void), ncclGroupEnd(void); /* NOLINT(readability-redundant-*) */

ncclResult_t ncclGroupStart(void) {
    REQUIRE(!in_group && grouped_count == 0);
    in_group = true;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    REQUIRE(in_group);
    in_group = false;
    return grouped_count ? ncclInProgress : ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    REQUIRE(comm && comm->connected && !comm->aborted && grouped_count < MAX_GROUPED);
    REQUIRE(datatype == ncclFloat32 && (op == ncclAvg || op == ncclSum));
    REQUIRE(standin_on_device(sendbuff, count * sizeof(float)));
    REQUIRE(standin_on_device(recvbuff, count * sizeof(float)));
    bool captured = standin_is_captured(stream), has_run_plainly = comm->rounds > 0;
    REQUIRE(!comm->failed && (!captured || has_run_plainly));
    comm->stalled |= standin_strikes("stall");
    grouped[grouped_count++] =
        (reduction){comm, stream, sendbuff, recvbuff, count, op == ncclAvg, captured, 0};
    return in_group ? ncclSuccess : ncclInProgress;
}
