/* Stream capture and graphs. A graph has a branch for each stream that took part, with the jobs
 * that the stream was given. A launch copies them to streams of their own, where nothing but the
 * captured edges orders them. There is one capture at a time, on one thread. */
#include "tests/cuda/standins/queues.h"

#include <stdlib.h>

enum { MAX_HANDLES = 4096, JOBS_BEFORE_FAULT = 20 };
#define GRAPH_BYTES ((size_t)8 << 20)

/* Shared by a graph and the executable graphs that were made from it. */
typedef struct {
    struct CUstream_st branches[MAX_STREAMS];
    cudaStream_t sources[MAX_STREAMS];
    int origin, users;
    int *references;         /* see `standin_capture_refers` */
    int allocations, blocks; /* made, and still there, when the capture ended */
} recording;

/* Handles are never reused, so that the use of a destroyed one shows. */
struct CUgraph_st {
    recording *recording;
};

struct CUgraphExec_st {
    recording *recording;
    bool is_uploaded, was_launched;
};

static struct CUgraph_st graphs[MAX_HANDLES];
static struct CUgraphExec_st executables[MAX_HANDLES];
static int graph_count, executable_count;

static struct {
    recording *recording; /* NULL between captures */
    int number, jobs;
    enum cudaStreamCaptureMode mode;
    bool is_invalid;
} capture;

bool standin_is_captured(cudaStream_t stream) {
    return stream->branch != NULL;
}

bool standin_forbids_unsafe_calls(void) {
    return capture.recording && capture.mode != cudaStreamCaptureModeRelaxed;
}

void standin_capture_refers(int *references) {
    recording *self = capture.recording;
    REQUIRE(!self->references || self->references == references);
    *references += !self->references;
    self->references = references;
}

static void release(recording *self) {
    if (--self->users > 0)
        return;
    for (int i = 0; i < MAX_STREAMS; i++) {
        for (job *each = self->branches[i].first, *next; each; each = next) {
            next = each->next;
            if (each->event)
                each->event->nodes--;
            free((void *)each->state);
            free(each);
        }
    }
    if (self->references)
        --*self->references;
    free(self);
}

static void draw_in(cudaStream_t stream) {
    int number = standin_stream_number(stream);
    capture.recording->sources[number] = stream;
    stream->branch = &capture.recording->branches[number];
}

static cudaError_t state_of_capture(void) {
    return capture.is_invalid ? cudaErrorStreamCaptureInvalidated : standin_sticky_error();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    UNLESS_BROKEN();
    REQUIRE(stream && stream->alive && !capture.recording);
    capture.recording = standin_copy(NULL, sizeof(recording));
    capture.recording->origin = standin_stream_number(stream);
    capture.recording->users = 1;
    capture.number++;
    capture.jobs = 0;
    capture.mode = mode;
    capture.is_invalid = false;
    draw_in(stream);
    standin_count("captures");
    return cudaSuccess;
}

cudaError_t standin_capture_job(cudaStream_t stream, job next) {
    capture.is_invalid |= ++capture.jobs == JOBS_BEFORE_FAULT && standin_spoils_graph("invalid");
    if (state_of_capture() != cudaSuccess)
        return state_of_capture();
    if (next.event) {
        next.event->nodes++;
        standin_count("event-nodes");
    }
    standin_append(stream->branch, next);
    return cudaSuccess;
}

/* An external record is a node, and no edge can start from it. */
cudaError_t standin_capture_record(cudaEvent_t event, cudaStream_t stream, bool external) {
    if (external)
        return standin_capture_job(stream, (job){.event = event});
    event->recorded = (point){stream->branch, stream->branch->queued};
    event->capture = capture.number;
    return state_of_capture();
}

cudaError_t standin_capture_wait(cudaStream_t stream, cudaEvent_t event) {
    bool event_is_of_this_capture = capture.recording && event->capture == capture.number;
    REQUIRE(event_is_of_this_capture);
    draw_in(stream);
    return standin_capture_job(stream, (job){.after = event->recorded});
}

/* Whether the end of the origin's branch comes after every node. */
static bool is_joined(const recording *self) {
    long reached[MAX_STREAMS] = {0};
    reached[self->origin] = self->branches[self->origin].queued;
    for (;;) {
        bool joined = true, moved = false;
        for (int i = 0; i < MAX_STREAMS; i++) {
            long position = 1;
            for (const job *each = self->branches[i].first; each; each = each->next, position++) {
                if (position > reached[i]) {
                    joined &= each->after.stream != NULL;
                } else if (each->after.stream &&
                           each->after.jobs > reached[each->after.stream - self->branches]) {
                    reached[each->after.stream - self->branches] = each->after.jobs;
                    moved = true;
                }
            }
        }
        if (!moved)
            return joined;
    }
}

/* Ending a capture with a loose branch is an error and no abort, since it is how one is called off.
 */
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    recording *self = capture.recording;
    bool stream_began_the_capture = self && stream == self->sources[self->origin];
    REQUIRE(stream_began_the_capture && graph_count < MAX_HANDLES);
    for (int i = 0; i < MAX_STREAMS; i++)
        if (self->sources[i])
            self->sources[i]->branch = NULL;
    capture.recording = NULL;
    self->allocations = standin_allocations();
    self->blocks = standin_blocks_left(self->allocations);
    cudaError_t result = state_of_capture();
    if (result == cudaSuccess && !is_joined(self))
        result = cudaErrorStreamCaptureUnjoined;
    *pGraph = result == cudaSuccess ? &graphs[graph_count++] : NULL;
    if (*pGraph)
        (*pGraph)->recording = self;
    else
        release(self);
    return result;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    REQUIRE(graph && graph->recording);
    release(graph->recording);
    graph->recording = NULL;
    return standin_sticky_error();
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {
    UNLESS_BROKEN();
    REQUIRE(graph && graph->recording && flags == 0 && executable_count < MAX_HANDLES);
    *pGraphExec = &executables[executable_count++];
    (*pGraphExec)->recording = graph->recording;
    graph->recording->users++;
    return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t graphExec, cudaStream_t stream) {
    UNLESS_BROKEN();
    REQUIRE(graphExec && graphExec->recording && stream && stream->alive && !stream->branch);
    if (!graphExec->is_uploaded)
        graphExec->is_uploaded = !standin_spoils_graph("memory") && standin_take(GRAPH_BYTES);
    return graphExec->is_uploaded ? cudaSuccess : cudaErrorMemoryAllocation;
}

/* A launch that is under way goes on. */
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    REQUIRE(graphExec && graphExec->recording);
    release(graphExec->recording);
    graphExec->recording = NULL;
    if (graphExec->is_uploaded)
        standin_give_back(GRAPH_BYTES);
    return standin_sticky_error();
}

static void replay(const recording *self, cudaStream_t stream, bool is_first_launch) {
    point starts[MAX_STREAMS];
    for (int i = 0; i < MAX_STREAMS; i++) {
        starts[i].stream = i == self->origin ? stream : standin_hidden_stream(i);
        starts[i].jobs = starts[i].stream->queued;
    }
    for (int i = 0; i < MAX_STREAMS; i++) {
        cudaStream_t target = starts[i].stream;
        for (const job *each = self->branches[i].first; each; each = each->next) {
            job copy = *each;
            if (each->after.stream) {
                copy.after = starts[each->after.stream - self->branches];
                copy.after.jobs += each->after.jobs;
            }
            if (is_first_launch && each->work) {
                copy.ms += STANDIN_FIRST_TIME_MS;
                is_first_launch = false;
            }
            standin_append(target, copy);
            if (each->event) {
                each->event->recorded = (point){target, target->queued};
                each->event->capture = 0;
            }
        }
    }
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    cudaError_t result = cudaGraphUpload(graphExec, stream);
    if (result != cudaSuccess)
        return result;
    const recording *self = graphExec->recording;
    bool no_memory_was_freed = standin_blocks_left(self->allocations) == self->blocks;
    REQUIRE(no_memory_was_freed);
    replay(self, stream, !graphExec->was_launched);
    graphExec->was_launched = true;
    standin_count("replays");
    return cudaSuccess;
}
