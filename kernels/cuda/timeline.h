/* Sends a loaded program's instructions to the streams, between events from which their times are
 * read afterwards. The host never waits inside a step. */
#pragma once

#include "kernels/cuda/collective.h"
#include "kernels/device.h"

enum { ST_LANE_OUT, ST_LANE_IN, ST_LANE_REDUCE, ST_LANE_COUNT };

/* Instructions [first, end). */
typedef struct {
    int32_t first, end;
} st_run;

typedef struct {
    st_cuda *cuda;
    st_nccl nccl;
    cudaStream_t lanes[ST_LANE_COUNT];

    const st_program *program;
    char *arena, *spill; /* on the device, and pinned on the host */
    st_cuda_call *calls;
    cudaEvent_t origin; /* on the main stream, before the first run that is still to be read */
    cudaEvent_t fork;   /* by which a lane waits for the main stream */
    struct st_step_events {
        cudaEvent_t after;        /* on the main stream */
        cudaEvent_t began, ended; /* of a transfer, on its lane */
    } * events;
    int32_t *starts; /* by transfer: its instruction */
    st_run *unread;  /* the runs whose time is still to be read */
    int32_t unread_count;
    st_span *spans; /* NULL unless recording */
} st_cuda_timeline;

/* Must be followed by `st_cuda_timeline_unload`, also after a failure. */
st_status st_cuda_timeline_load(st_cuda_timeline *self, st_pool *pool, const st_program *program,
                                st_error *error);
/* No CUDA graph that was captured from it may be left. */
void st_cuda_timeline_unload(st_cuda_timeline *self);

/* `capturing` says whether the main stream is being captured. The run is not empty. */
st_status st_cuda_timeline_send(st_cuda_timeline *self, st_run run, bool capturing,
                                st_error *error);

/* Notes that a run has been started, by sending it or by launching its capture. */
st_status st_cuda_timeline_expect(st_cuda_timeline *self, st_run run, st_error *error);

/* Adds the times of the runs that were noted, once the main stream is idle. */
st_status st_cuda_timeline_read(st_cuda_timeline *self, st_step_time *time, st_error *error);
