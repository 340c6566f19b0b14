/* When to capture a run, and how the members of a group agree on it. */
#include "kernels/cuda/replay.h"

#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>
#include <string.h>

static bool is_turned_off(void) {
    const char *setting = getenv("STEPTUNE_CUDA_GRAPHS");
    return setting && strcmp(setting, "0") == 0;
}

static bool are_equal(st_run a, st_run b) {
    return a.first == b.first && a.end == b.end;
}

static int32_t count_of(const st_cuda_timeline *timeline, st_run run, st_op op) {
    int32_t count = 0;
    for (int32_t step = run.first; step < run.end; step++)
        count += timeline->program->instructions.items[step].op == op;
    return count;
}

/* A capture can neither wait for work from before it, nor end while a lane is on its own. Each
 * transfer is awaited once. */
static bool is_self_contained(const st_cuda_timeline *timeline, st_run run) {
    for (int32_t step = run.first; step < run.end; step++) {
        const st_instruction *instruction = &timeline->program->instructions.items[step];
        if (instruction->op == ST_OP_AWAIT &&
            timeline->starts[instruction->attributes.transfer.number] < run.first)
            return false;
    }
    return count_of(timeline, run, ST_OP_AWAIT) == count_of(timeline, run, ST_OP_SWAP_OUT) +
                                                       count_of(timeline, run, ST_OP_SWAP_IN) +
                                                       count_of(timeline, run, ST_OP_ALL_REDUCE);
}

/* The mode is thread-local, since NCCL's threads make calls that a global capture forbids. Only
 * ending a capture frees its streams, so that is done after a failure too. */
static st_status capture(st_cuda_timeline *timeline, st_run run, cudaGraphExec_t *executable,
                         st_error *error) {
    cudaStream_t stream = timeline->cuda->stream;
    cudaGraph_t graph = NULL;
    ST_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    st_status status = st_cuda_timeline_send(timeline, run, true, error);
    st_status ended = st_cuda_check(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture",
                                    status == ST_OK ? error : &(st_error){0});
    status = status == ST_OK ? ended : status;
    cudaGraphExec_t made = NULL;
    if (status == ST_OK)
        status = st_cuda_check(cudaGraphInstantiateWithFlags(&made, graph, 0),
                               "cudaGraphInstantiate", error);
    if (graph)
        cudaGraphDestroy(graph);
    ST_TRY(status);
    *executable = made;
    /* A lack of memory for the graph shows here, while it is still possible to do without. */
    return st_cuda_check(cudaGraphUpload(made, stream), "cudaGraphUpload", error);
}

static void destroy_graph(st_replay *self) {
    if (self->graph)
        cudaGraphExecDestroy(self->graph);
    self->graph = NULL;
}

/* NCCL wants all members to replay an all-reduce, or none. A communicator that has failed in a
 * capture is of no more use, so then all connect anew. */
static st_status agree(st_replay *self, st_nccl *nccl, st_error *error) {
    enum { HAS_NO_GRAPH, HAS_NO_COMMUNICATOR };
    const st_group *group = nccl->group;
    float shares[] = {[HAS_NO_GRAPH] = !self->graph, [HAS_NO_COMMUNICATOR] = nccl->has_failed};
    ST_TRY(group->average(group, shares, ST_COUNT(shares), error));
    if (shares[HAS_NO_GRAPH] > 0)
        destroy_graph(self);
    if (shares[HAS_NO_COMMUNICATOR] == 0)
        return ST_OK;
    st_nccl_leave(nccl);
    return st_nccl_join(nccl, group, error);
}

static st_status try_capturing(st_replay *self, st_cuda_timeline *timeline, st_run run,
                               st_error *error) {
    st_error cause;
    self->has_tried = true;
    self->captured = run;
    if (!is_turned_off() && capture(timeline, run, &self->graph, &cause) != ST_OK) {
        destroy_graph(self);
        st_device_notify(timeline->cuda->device,
                         "a CUDA graph could not be made, so kernels are launched one by one: %s. "
                         "Results are the same, but short steps take longer; try a newer driver, "
                         "or set STEPTUNE_CUDA_GRAPHS=0 to do without graphs",
                         cause.message);
    }
    bool reduces = timeline->nccl.group && count_of(timeline, run, ST_OP_ALL_REDUCE) > 0;
    return reduces ? agree(self, &timeline->nccl, error) : ST_OK;
}

/* The ranges of the phases are the host's, which a replay does not pass through. */
static st_status launch(const st_replay *self, cudaStream_t stream, st_error *error) {
    nvtxRangePushA("step");
    cudaError_t result = cudaGraphLaunch(self->graph, stream);
    nvtxRangePop();
    return st_cuda_check(result, "cudaGraphLaunch", error);
}

st_status st_replay_run(st_replay *self, st_cuda_timeline *timeline, st_run run, st_error *error) {
    bool may_replay = !timeline->spans && timeline->unread_count == 0;
    if (may_replay && !self->has_tried && are_equal(run, self->latest) &&
        is_self_contained(timeline, run))
        ST_TRY(try_capturing(self, timeline, run, error));
    self->latest = run;
    ST_TRY(may_replay && self->graph && are_equal(run, self->captured)
               ? launch(self, timeline->cuda->stream, error)
               : st_cuda_timeline_send(timeline, run, false, error));
    return st_cuda_timeline_expect(timeline, run, error);
}

void st_replay_forget(st_replay *self) {
    destroy_graph(self);
    *self = (st_replay){0};
}
