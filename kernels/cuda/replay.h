/* Replays a run as a CUDA graph, so that the GPU does not wait for the host to launch each kernel.
 *
 * The first run of a program that comes twice in a row is captured the second time, since libraries
 * and NCCL set themselves up during the first. It must be the first since the times were read, and
 * must await just the transfers that it starts. Every other run is sent plainly, as is a recording.
 *
 * A graph keeps every launch's arguments as they were. That is right, because they are all fixed
 * when the program is loaded. What changes from step to step lies in the arena: the batch, and the
 * clock from which dropout and AdamW take the step's number. */
#pragma once

#include "kernels/cuda/timeline.h"

/* `{0}` has seen no run. */
typedef struct {
    st_run latest;
    bool has_tried; /* to capture a run of this program */
    st_run captured;
    cudaGraphExec_t graph; /* NULL if there is none */
} st_replay;

/* Starts a run that is not empty. If its capture fails, or $STEPTUNE_CUDA_GRAPHS is 0, it is sent
 * plainly from then on; with all-reduces, by every member of the group. */
st_status st_replay_run(st_replay *self, st_cuda_timeline *timeline, st_run run, st_error *error);

/* Before the program is unloaded, or the group left. The graph may still be running. */
void st_replay_forget(st_replay *self);
