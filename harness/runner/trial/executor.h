/* Runs a program's training steps on a device. All data passes through one small buffer, so that
 * nothing is resident twice. */
#pragma once

#include "kernels/device.h"
#include "strategies/plan.h"

/* What to run, and where. */
typedef struct {
    st_device *device;
    const st_workload *workload;
    const st_plan *plan;
    const st_group *group; /* of a data-parallel step, which the device has joined; or NULL */
    st_split split;
    /* Called often, but never while time is measured, with how long the work up to the next call
     * should take. May be NULL. */
    void (*progress)(void *context, double expected_seconds);
    void *progress_context;
} st_execution;

/* Whether this member of the group is the one that writes files. */
static inline bool st_execution_leads(const st_execution *execution) {
    return !execution->group || execution->group->rank == 0;
}

typedef struct st_executor st_executor;

/* Loads the program onto the device, which `st_executor_destroy` unloads. */
st_status st_executor_create(const st_execution *execution, st_executor **executor,
                             st_error *error);
void st_executor_destroy(st_executor *executor);

/* Gets past all that a GPU does only in its first steps, so that none of it is timed. It must be
 * followed by a reset. Like `st_executor_settle`, it is called by all members of a group together,
 * and does nothing on a device that has no need of it. */
st_status st_executor_rehearse(st_executor *executor, st_error *error);

/* Keeps the device at work until its speed has settled, on every member of the group. The work is
 * the next step without its updates, so that no later step's results change. */
st_status st_executor_settle(st_executor *executor, st_error *error);

/* Writes the initial weights and state, and makes the next step number 0. A perturbation other than
 * 0 moves each parameter's elements by a few rounding units, in its own way. */
st_status st_executor_reset(st_executor *executor, int perturbation, st_error *error);

/* Gives one leaf its initial contents again. */
st_status st_executor_restore(st_executor *executor, const st_binding *leaf, st_error *error);

/* A stretch of a float tensor, in row-major order. */
typedef struct {
    int32_t index; /* of its binding */
    int64_t first, count;
    const float *values;
} st_piece;

typedef st_status st_piece_function(void *context, const st_piece *piece, st_error *error);

/* One of those, whose context is an array of floats with room for the whole tensor. */
st_status st_take_values(void *context, const st_piece *piece, st_error *error);

/* Shows what `bindings[index]` holds now. */
st_status st_executor_read(st_executor *executor, const st_binding *bindings, int32_t index,
                           st_piece_function *take, void *context, st_error *error);

/* Either may be NULL. They interrupt the device, which distorts the times of a short step. */
typedef struct {
    st_piece_function *take_gradient; /* sees every gradient before the update uses it */
    void (*announce)(void *context, const st_instruction *instruction); /* before each runs */
    void *context;
} st_watcher;

typedef struct {
    st_step_time time;    /* this device's, by its own clock, without writing the batch */
    double loss, step_ms; /* means over the group, and the same on all its members */
    /* Some member's loss is not finite, and not just the 0 / 0 of a batch of ignored targets. */
    bool has_diverged;
} st_step;

/* Runs the next step, on the next batch. `watcher` may be NULL. */
st_status st_executor_step(st_executor *executor, const st_watcher *watcher, st_step *step,
                           st_error *error);
