/* Aborting a communicator can itself hang. The supervisor's deadline then ends the runner. */
#include "kernels/cuda/collective.h"

#include "core/base/clock.h"

#include <nccl.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

/* Below the supervisor's two minutes of patience, so that the message is NCCL's. */
static double patience_seconds(void) {
    const char *text = getenv("STEPTUNE_NCCL_TIMEOUT");
    double seconds = text ? strtod(text, NULL) : 0;
    return seconds > 0 ? seconds : 90;
}

/* Capturing an all-reduce would otherwise register its buffers with the other ranks, and wait for
 * one whose capture has failed. */
void st_nccl_configure(void) {
    setenv("NCCL_GRAPH_REGISTER", "0", 0);
}

static st_status give_up(st_nccl *nccl, const char *what, ncclResult_t result, st_error *error) {
    if (result == ncclInProgress)
        st_error_set(error, ST_GROUP_BROKEN,
                     "NCCL stalled for %g s while %s; perhaps " ST_GROUP_BROKEN_MESSAGE,
                     patience_seconds(), what);
    else if (result == ncclRemoteError)
        st_error_set(error, ST_GROUP_BROKEN,
                     "NCCL lost a connection while %s; perhaps " ST_GROUP_BROKEN_MESSAGE, what);
    else
        st_error_set(error, ST_FAILED, "NCCL failed while %s: %s. %s", what,
                     ncclGetErrorString(result), ncclGetLastError(nccl->communicator));
    nccl->has_failed = true;
    return error->status;
}

static ncclResult_t state_of(const st_nccl *nccl) {
    ncclResult_t state = ncclSuccess, result = ncclCommGetAsyncError(nccl->communicator, &state);
    return result == ncclSuccess ? state : result;
}

/* A call that is still in progress has not yet put its work on the stream. A thread of NCCL's
 * does that, and needs our core if the rank is bound to one. */
static ncclResult_t outcome(const st_nccl *nccl, ncclResult_t result, double seconds) {
    double deadline = st_clock_seconds() + seconds;
    while (result == ncclInProgress && st_clock_seconds() < deadline) {
        sched_yield();
        result = state_of(nccl);
    }
    return result;
}

static st_status settle(st_nccl *nccl, const char *what, ncclResult_t result, st_error *error) {
    result = outcome(nccl, result, patience_seconds());
    return result == ncclSuccess ? ST_OK : give_up(nccl, what, result, error);
}

/* Sends what the others have yet to receive, which aborting may drop. The wait is short, since they
 * may have failed. */
static bool flush(const st_nccl *nccl) {
    enum { FLUSH_SECONDS = 2 };
    ncclResult_t result = ncclCommFinalize(nccl->communicator);
    return outcome(nccl, result == ncclSuccess ? ncclInProgress : result, FLUSH_SECONDS) ==
           ncclSuccess;
}

void st_nccl_leave(st_nccl *nccl) {
    if (nccl->communicator && !nccl->has_failed && flush(nccl))
        ncclCommDestroy(nccl->communicator);
    else if (nccl->communicator)
        ncclCommAbort(nccl->communicator); /* unlike destroying, it does not wait for the others */
    *nccl = (st_nccl){0};
}

static st_status check_sound(const st_nccl *nccl, st_error *error) {
    return nccl->has_failed ? ST_FAIL(error, ST_FAILED, "NCCL has failed before") : ST_OK;
}

st_status st_nccl_join(st_nccl *nccl, const st_group *group, st_error *error) {
    ncclUniqueId own = {{0}}, *all = calloc((size_t)group->size, sizeof *all);
    st_status status = all ? ST_OK : ST_OUT_OF_MEMORY(error);
    if (status == ST_OK && group->rank == 0)
        status = settle(nccl, "starting", ncclGetUniqueId(&own), error);
    if (status == ST_OK)
        status = group->gather(group, &own, sizeof own, all, error);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (status == ST_OK) {
        ncclResult_t result =
            ncclCommInitRankConfig(&nccl->communicator, group->size, all[0], group->rank, &config);
        /* Only the communicator's state tells that it is ready. */
        status = settle(nccl, "connecting", result == ncclSuccess ? ncclInProgress : result, error);
    }
    free(all);
    nccl->group = group;
    if (status != ST_OK)
        st_nccl_leave(nccl);
    return status;
}

st_status st_nccl_average(st_nccl *nccl, const st_instruction *instruction, char *arena,
                          cudaStream_t stream, st_error *error) {
    if (!nccl->communicator)
        return ST_FAIL(error, ST_FAILED, "the device has joined no group");
    ST_TRY(check_sound(nccl, error));
    ST_TRY(settle(nccl, "reducing", ncclGroupStart(), error));
    ncclResult_t result = ncclSuccess;
    for (int i = 0;
         i < instruction->input_count && (result == ncclSuccess || result == ncclInProgress); i++) {
        void *values = arena + instruction->inputs[i].offset;
        result =
            ncclAllReduce(values, values, (size_t)st_shape_elements(&instruction->inputs[i].shape),
                          ncclFloat32, ncclAvg, nccl->communicator, stream);
    }
    ncclResult_t ended = ncclGroupEnd();
    return settle(nccl, "reducing",
                  result == ncclSuccess || result == ncclInProgress ? ended : result, error);
}

st_status st_nccl_wait(st_nccl *nccl, cudaStream_t stream, st_error *error) {
    enum { PAUSE_MICROSECONDS = 50 };
    double deadline = st_clock_seconds() + patience_seconds();
    ST_TRY(check_sound(nccl, error));
    while (nccl->communicator && cudaStreamQuery(stream) == cudaErrorNotReady) {
        ncclResult_t state = state_of(nccl);
        if (state != ncclSuccess && state != ncclInProgress)
            return give_up(nccl, "reducing", state, error);
        if (st_clock_seconds() > deadline)
            return give_up(nccl, "reducing", ncclInProgress, error);
        usleep(PAUSE_MICROSECONDS);
    }
    return st_cuda_check(cudaStreamSynchronize(stream), "a kernel", error);
}

int st_nccl_version(void) {
    int version = 0;
    return ncclGetVersion(&version) == ncclSuccess ? version : 0;
}
