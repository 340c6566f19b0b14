/* Streams and events. Work waits in its queue until the host asks after it, and only events order
 * two streams, so a missing event gives wrong numbers in one of the two orders. */
#include "tests/cuda/standins/queues.h"

#include <stdlib.h>
#include <unistd.h>

enum { ALL_STREAMS = 2 * MAX_STREAMS, PAUSE_MICROSECONDS = 100 };
static const double job_ms = 1, launch_ms = 0.25;

static struct CUstream_st streams[ALL_STREAMS]; /* the second half is hidden */
static cudaError_t sticky_error;

cudaError_t standin_sticky_error(void) {
    return sticky_error;
}

void standin_fail_kernel(void) {
    sticky_error = cudaErrorIllegalAddress;
}

static bool is_reached(point p) {
    return !p.stream || p.stream->done >= p.jobs;
}

int standin_stream_number(cudaStream_t stream) {
    return (int)(stream - streams);
}

cudaStream_t standin_hidden_stream(int number) {
    streams[MAX_STREAMS + number].alive = true;
    return &streams[MAX_STREAMS + number];
}

void standin_append(cudaStream_t queue, job next) {
    next.next = NULL;
    next.state = next.work ? standin_copy(next.state, next.bytes) : NULL;
    job *copy = standin_copy(&next, sizeof next);
    *(queue->first ? &queue->last->next : &queue->first) = copy;
    queue->last = copy;
    queue->queued++;
}

/* The default stream orders nothing against these. */
#define REQUIRE_STREAM(stream) REQUIRE((stream) && (stream)->alive)

cudaError_t standin_enqueue(cudaStream_t stream, standin_work *work, const void *state,
                            size_t bytes) {
    REQUIRE_STREAM(stream);
    job next = {.work = work, .state = state, .bytes = bytes, .ms = job_ms};
    if (standin_is_captured(stream))
        return standin_capture_job(stream, next);
    next.ms += launch_ms;
    standin_append(stream, next);
    return sticky_error;
}

/* After a failure, jobs are dropped. */
static bool run_first(cudaStream_t stream) {
    job *first = stream->first;
    if (!first || !is_reached(first->after) ||
        (!sticky_error && first->work && !first->work((void *)first->state)))
        return false;
    standin_work_for(first->ms);
    if (first->event)
        first->event->ms = standin_stamp_ms();
    stream->first = first->next;
    stream->done++;
    free((void *)first->state);
    free(first);
    return true;
}

/* Runs one job of those that the stream's first is waiting for, or else that one. */
static bool advance(cudaStream_t stream) {
    while (!is_reached(stream->first->after))
        stream = stream->first->after.stream;
    return run_first(stream);
}

/* The first stream created is taken for the main one. */
static bool advance_a_side_stream(void) {
    for (int i = ALL_STREAMS - 1; i > 0; i--)
        if (run_first(&streams[i]))
            return true;
    return false;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    REQUIRE_STREAM(stream);
    REQUIRE(!standin_is_captured(stream));
    bool early = standin_is_early(), moving = true;
    standin_open_memory(true);
    while (stream->first && moving)
        moving = (early && advance_a_side_stream()) || advance(stream);
    standin_open_memory(false);
    return sticky_error ? sticky_error : stream->first ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    while (cudaStreamQuery(stream) == cudaErrorNotReady)
        usleep(PAUSE_MICROSECONDS);
    return sticky_error;
}

cudaError_t cudaDeviceSynchronize(void) {
    for (int i = 0; i < ALL_STREAMS; i++)
        if (streams[i].alive)
            cudaStreamSynchronize(&streams[i]);
    return sticky_error;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    UNLESS_BROKEN();
    REQUIRE(standin_current_gpu() >= 0 && flags == cudaStreamNonBlocking);
    cudaStream_t stream = streams;
    while (stream->alive)
        REQUIRE(++stream < streams + MAX_STREAMS);
    stream->alive = true;
    *pStream = stream;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    cudaStreamSynchronize(stream);
    stream->alive = false;
    return sticky_error;
}

/* An event that was never recorded holds nothing up. */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    REQUIRE_STREAM(stream);
    REQUIRE(event && flags == 0);
    if (standin_is_captured(stream) || event->capture)
        return standin_capture_wait(stream, event);
    standin_append(stream, (job){.after = event->recorded});
    return sticky_error;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    UNLESS_BROKEN();
    *event = standin_copy(NULL, sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    REQUIRE_STREAM(stream);
    REQUIRE(event && (flags == cudaEventRecordDefault || flags == cudaEventRecordExternal));
    if (standin_is_captured(stream))
        return standin_capture_record(event, stream, flags == cudaEventRecordExternal);
    REQUIRE(flags != cudaEventRecordExternal);
    standin_append(stream, (job){.event = event});
    event->recorded = (point){stream, stream->queued};
    event->capture = 0;
    return sticky_error;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    bool no_graph_records_it = event->nodes == 0;
    REQUIRE(no_graph_records_it);
    if (!event->capture && !is_reached(event->recorded))
        cudaStreamSynchronize(event->recorded.stream);
    free(event);
    return sticky_error;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    UNLESS_BROKEN();
    bool neither_is_only_an_edge = !start->capture && !end->capture;
    REQUIRE(neither_is_only_an_edge);
    if (!start->recorded.stream || !end->recorded.stream)
        return cudaErrorInvalidResourceHandle;
    if (!is_reached(start->recorded) || !is_reached(end->recorded))
        return cudaErrorNotReady;
    *ms = (float)(end->ms - start->ms);
    return cudaSuccess;
}
