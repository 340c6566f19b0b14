/* What streams.c and capture.c share: a stream is a queue of jobs, and so is each branch of a
 * graph.
 */
#pragma once

#include "tests/cuda/standins/standin.h"

enum { MAX_STREAMS = 16 };

/* Reached once the stream has done that many jobs. */
typedef struct {
    cudaStream_t stream;
    long jobs;
} point;

/* It waits for a point, does some work, or stamps an event with the time. */
typedef struct job {
    struct job *next;
    point after;
    standin_work *work;
    const void *state;
    size_t bytes;
    double ms;
    cudaEvent_t event;
} job;

struct CUstream_st {
    bool alive;
    job *first, *last;
    long queued, done;
    cudaStream_t branch; /* while it is captured: the graph's queue that gets its jobs */
};

struct CUevent_st {
    point recorded;
    double ms;
    int capture; /* if it was last recorded in one: its number. The point is then in a branch. */
    int nodes;   /* that record it, in graphs that still exist */
};

/* streams.c */

/* The job and its state are copied. */
void standin_append(cudaStream_t queue, job next);
int standin_stream_number(cudaStream_t stream);
/* A stream of the stand-ins' own, on which a graph's branch of that number runs. */
cudaStream_t standin_hidden_stream(int number);

/* capture.c */

/* Takes a job for a stream that is being captured. */
cudaError_t standin_capture_job(cudaStream_t stream, job next);
cudaError_t standin_capture_record(cudaEvent_t event, cudaStream_t stream, bool external);
/* Where the stream is being captured, or the event was. */
cudaError_t standin_capture_wait(cudaStream_t stream, cudaEvent_t event);
