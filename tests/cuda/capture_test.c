/* The stand-ins themselves: they replay what was captured, and catch what CUDA and NCCL forbid. */
#include "core/base/pool.h"
#include "tests/cuda/standins/standin.h"
#include "tests/support/folders.h"
#include "tests/support/test.h"

#include <nccl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define CUDA_OK(call) ck_assert_int_eq(call, cudaSuccess)

static cudaStream_t stream, lane;
static cudaEvent_t event, other;
static void *memory;
static char folder[] = "/tmp/steptune-capture-XXXXXX";

static void set_up(void) {
    CUDA_OK(cudaSetDevice(0));
    CUDA_OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CUDA_OK(cudaStreamCreateWithFlags(&lane, cudaStreamNonBlocking));
    CUDA_OK(cudaEventCreate(&event));
    CUDA_OK(cudaEventCreate(&other));
    CUDA_OK(cudaMalloc(&memory, sizeof(float)));
}

static void begin(void) {
    CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
}

static cudaGraphExec_t end(void) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CUDA_OK(cudaStreamEndCapture(stream, &graph));
    CUDA_OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    CUDA_OK(cudaGraphDestroy(graph));
    return executable;
}

static void order(cudaStream_t earlier, cudaStream_t later) {
    CUDA_OK(cudaEventRecord(event, earlier));
    CUDA_OK(cudaStreamWaitEvent(later, event, 0));
}

static char said[16];

static bool say_letter(void *letter) {
    said[strlen(said)] = *(char *)letter;
    *(char *)letter = '?'; /* a job's state is its own, in each launch */
    return true;
}

static void say(cudaStream_t where, char letter) {
    CUDA_OK(standin_enqueue(where, say_letter, &letter, 1));
}

TEST_EACH(only_edges_order_the_branches_of_a_graph, 2) {
    setenv("STANDIN_ORDER", iteration ? "early" : "late", 1);
    set_up();
    begin();
    say(stream, 'a');
    order(stream, lane);
    say(lane, 'X');
    say(stream, 'b');
    order(lane, stream);
    say(stream, 'c');
    cudaGraphExec_t graph = end();
    CUDA_OK(cudaDeviceSynchronize());
    ck_assert_str_eq(said, "");
    CUDA_OK(cudaGraphLaunch(graph, stream));
    CUDA_OK(cudaGraphLaunch(graph, stream));
    CUDA_OK(cudaGraphExecDestroy(graph));
    CUDA_OK(cudaStreamSynchronize(stream));
    ck_assert_str_eq(said, iteration ? "aXbcaXbc" : "abXcabXc");
}

TEST(a_capture_with_a_loose_branch_gives_no_graph_and_frees_its_streams) {
    set_up();
    begin();
    order(stream, lane);
    say(lane, 'X');
    order(lane, stream);
    say(lane, 'Y');
    cudaGraph_t graph;
    ck_assert_int_eq(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureUnjoined);
    ck_assert_ptr_null(graph);
    say(lane, 'Z');
    CUDA_OK(cudaDeviceSynchronize());
    ck_assert_str_eq(said, "Z");
}

TEST(an_invalidated_capture_refuses_all_until_it_is_ended) {
    setenv("STANDIN_GRAPH", "invalid", 1);
    set_up();
    begin();
    while (cudaMemsetAsync(memory, 0, 1, stream) == cudaSuccess)
        continue;
    ck_assert_int_eq(cudaEventRecord(event, stream), cudaErrorStreamCaptureInvalidated);
    cudaGraph_t graph;
    ck_assert_int_eq(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
    ck_assert_ptr_null(graph);
    CUDA_OK(cudaMemsetAsync(memory, 0, 1, stream));
    CUDA_OK(cudaDeviceSynchronize());
}

static void query_the_stream(void) {
    begin();
    cudaStreamQuery(stream);
}

static void synchronize_a_lane(void) {
    begin();
    order(stream, lane);
    cudaStreamSynchronize(lane);
}

static void synchronize_the_device(void) {
    begin();
    cudaDeviceSynchronize();
}

static void allocate(void) {
    begin();
    cudaMalloc(&memory, 1);
}

static void copy_pageable_memory(void) {
    begin();
    cudaMemcpyAsync(memory, said, 1, cudaMemcpyHostToDevice, stream);
}

static void begin_twice(void) {
    begin();
    begin();
}

static void end_on_a_lane(void) {
    begin();
    order(stream, lane);
    cudaStreamEndCapture(lane, &(cudaGraph_t){0});
}

static void wait_for_work_from_before(void) {
    cudaEventRecord(event, lane);
    begin();
    cudaStreamWaitEvent(stream, event, 0);
}

static void wait_for_an_edge_afterwards(void) {
    begin();
    cudaEventRecord(event, stream);
    end();
    cudaStreamWaitEvent(lane, event, 0);
}

static void time_an_edge(void) {
    begin();
    cudaEventRecordWithFlags(other, stream, cudaEventRecordExternal);
    cudaEventRecord(event, stream);
    cudaGraphLaunch(end(), stream);
    cudaStreamSynchronize(stream);
    cudaEventElapsedTime(&(float){0}, other, event);
}

static void record_a_node_outside(void) {
    cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal);
}

static void destroy_the_event_of_a_node(void) {
    begin();
    cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal);
    end();
    cudaEventDestroy(event);
}

static void launch_a_destroyed_graph(void) {
    begin();
    cudaGraphExec_t graph = end();
    cudaGraphExecDestroy(graph);
    cudaGraphLaunch(graph, stream);
}

static void launch_on_freed_memory(void) {
    begin();
    cudaMemsetAsync(memory, 0, 1, stream);
    cudaGraphExec_t graph = end();
    cudaFree(memory);
    cudaGraphLaunch(graph, stream);
}

static ncclComm_t connect_alone(void) {
    ncclComm_t communicator;
    ncclUniqueId id;
    ncclConfig_t config = {.blocking = 0};
    ncclGetUniqueId(&id);
    ncclCommInitRankConfig(&communicator, 1, id, 0, &config);
    ncclCommGetAsyncError(communicator, &(ncclResult_t){0});
    return communicator;
}

static void reduce(ncclComm_t communicator, bool until_launched) {
    ncclAllReduce(memory, memory, 1, ncclFloat32, ncclSum, communicator, stream);
    if (until_launched)
        ncclCommGetAsyncError(communicator, &(ncclResult_t){0});
}

static ncclComm_t capture_an_all_reduce(bool until_launched) {
    ncclComm_t communicator = connect_alone();
    reduce(communicator, true);
    cudaStreamSynchronize(stream);
    begin();
    reduce(communicator, until_launched);
    end();
    return communicator;
}

static void capture_the_first_all_reduce(void) {
    ncclComm_t communicator = connect_alone();
    begin();
    reduce(communicator, true);
}

static void end_before_nccl_has_launched(void) {
    ncclCommGetAsyncError(capture_an_all_reduce(false), &(ncclResult_t){0});
}

static void abort_under_a_graph(void) {
    ncclCommAbort(capture_an_all_reduce(true));
}

static void finalize_under_a_graph(void) {
    ncclCommFinalize(capture_an_all_reduce(true));
}

static const struct {
    void (*commit)(void);
    const char *rule;
} offences[] = {
    {query_the_stream, "!standin_is_captured(stream)"},
    {synchronize_a_lane, "!standin_is_captured(stream)"},
    {synchronize_the_device, "!standin_is_captured(stream)"},
    {allocate, "!standin_forbids_unsafe_calls()"},
    {copy_pageable_memory, "is_pinned"},
    {begin_twice, "!capture.recording"},
    {end_on_a_lane, "stream_began_the_capture"},
    {wait_for_work_from_before, "event_is_of_this_capture"},
    {wait_for_an_edge_afterwards, "event_is_of_this_capture"},
    {time_an_edge, "neither_is_only_an_edge"},
    {record_a_node_outside, "flags != cudaEventRecordExternal"},
    {destroy_the_event_of_a_node, "no_graph_records_it"},
    {launch_a_destroyed_graph, "graphExec->recording"},
    {launch_on_freed_memory, "no_memory_was_freed"},
    {capture_the_first_all_reduce, "has_run_plainly"},
    {end_before_nccl_has_launched, "r->captured == standin_is_captured"},
    {abort_under_a_graph, "comm->graphs == 0"},
    {finalize_under_a_graph, "comm->graphs == 0"},
};

TEST_EACH(a_broken_rule_of_capture_is_named, ST_COUNT(offences)) {
    int pipe_ends[2], status = 0;
    char complaint[512] = "";
    ck_assert(mkdtemp(folder) && pipe(pipe_ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        dup2(pipe_ends[1], STDERR_FILENO);
        setenv("STANDIN_FOLDER", folder, 1);
        set_up();
        offences[iteration].commit();
        _exit(0);
    }
    close(pipe_ends[1]);
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert(test_remove_folder(folder));
    ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    ck_assert_int_gt(read(pipe_ends[0], complaint, sizeof complaint - 1), 0);
    ck_assert_msg(strstr(complaint, offences[iteration].rule), "%s", complaint);
}
