/* Moves weights, batches, gradients and the loss between host and arena, around a device's runs. */
#include "harness/runner/trial/executor.h"

#include "core/base/clock.h"
#include "core/base/hash.h"
#include "core/random.h"
#include "harness/runner/trial/settling.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 20, PERTURBATION_UNITS = 4 };

/* Only for telling the supervisor what to expect, which allows several times as long. */
static const double slow_flops_per_second = 10e9;
static const double slow_bytes_per_second = 1e9;

struct st_executor {
    st_execution execution;
    const st_device_functions *device_functions;
    int64_t next_step;
    double expected_step_seconds;
    bool has_targets; /* whether the batch at hand has any that is not ignored */
    _Alignas(int64_t) unsigned char chunk[CHUNK_BYTES];
};

static void report_progress(const st_executor *executor, double expected_seconds) {
    const st_execution *execution = &executor->execution;
    if (execution->progress)
        execution->progress(execution->progress_context, expected_seconds);
}

st_status st_executor_create(const st_execution *execution, st_executor **executor,
                             st_error *error) {
    st_executor *created = calloc(1, sizeof *created);
    if (!created)
        return ST_OUT_OF_MEMORY(error);
    double paging_seconds = (double)execution->plan->program.arena_bytes / slow_bytes_per_second;
    created->execution = *execution;
    created->device_functions = execution->device->functions;
    created->expected_step_seconds =
        (execution->plan->summary.flops + execution->plan->summary.recomputed_flops) /
            slow_flops_per_second +
        paging_seconds;
    report_progress(created, paging_seconds);
    st_status status =
        created->device_functions->load(execution->device, &execution->plan->program, error);
    if (status == ST_OK)
        *executor = created;
    else
        st_executor_destroy(created);
    return status;
}

void st_executor_destroy(st_executor *executor) {
    if (!executor)
        return;
    executor->device_functions->unload(executor->execution.device);
    free(executor);
}

/* How many elements from `first` on go into one chunk. */
static int64_t chunk_count(const st_tensor *tensor, int64_t first) {
    int64_t room = CHUNK_BYTES / st_dtype_bytes(tensor->dtype);
    int64_t left = st_elements(tensor) - first;
    return left < room ? left : room;
}

/* At a lower precision, by so much that every value is rounded anew. */
static void perturb(st_executor *executor, const st_tensor *parameter, int perturbation,
                    int64_t first, int64_t count) {
    float *values = (float *)executor->chunk;
    float reach =
        fmaxf(PERTURBATION_UNITS * FLT_EPSILON, (float)st_plan_rounding(executor->execution.plan));
    uint64_t key = st_hash_text((uint64_t)perturbation, parameter->name);
    for (int64_t i = 0; i < count; i++) {
        float direction = 2 * st_random_uniform(key, (uint64_t)(first + i)) - 1;
        values[i] += values[i] * (direction * reach);
    }
}

static bool changes_every_step(const st_tensor *leaf) {
    return leaf->role == ST_ROLE_INPUT || leaf->role == ST_ROLE_TARGET ||
           leaf->role == ST_ROLE_CLOCK;
}

static st_status fill_chunk(st_executor *executor, const st_tensor *leaf, int64_t first,
                            int64_t count, st_error *error) {
    const st_workload *workload = executor->execution.workload;
    const st_group *group = executor->execution.group;
    int64_t shard = group ? group->rank : 0, shards = group ? group->size : 1;
    if (!changes_every_step(leaf))
        return st_tensor_read(leaf, first, count, executor->chunk, error);
    if (leaf->role != ST_ROLE_CLOCK)
        return st_workload_read(workload, leaf, executor->execution.split,
                                executor->next_step * shards + shard, first, count, executor->chunk,
                                error);
    int64_t *clock = (int64_t *)executor->chunk;
    clock[ST_CLOCK_SEED] = (int64_t)workload->seed;
    clock[ST_CLOCK_STEP] = executor->next_step;
    clock[ST_CLOCK_SHARD] = shard;
    return ST_OK;
}

static bool holds_targets(const st_tensor *leaf, const void *chunk, int64_t count) {
    bool found = leaf->dtype != ST_I64;
    for (int64_t i = 0; i < count && !found; i++)
        found = ((const int64_t *)chunk)[i] != ST_IGNORED_TARGET;
    return found;
}

static st_status write_leaf(st_executor *executor, const st_binding *binding, int perturbation,
                            st_error *error) {
    const st_tensor *leaf = binding->tensor;
    int64_t element_bytes = st_dtype_bytes(leaf->dtype);
    for (int64_t first = 0, count = 0; first < st_elements(leaf); first += count) {
        count = chunk_count(leaf, first);
        report_progress(executor, 0);
        ST_TRY(fill_chunk(executor, leaf, first, count, error));
        if (leaf->role == ST_ROLE_TARGET)
            executor->has_targets |= holds_targets(leaf, executor->chunk, count);
        if (perturbation != 0 && leaf->role == ST_ROLE_PARAMETER)
            perturb(executor, leaf, perturbation, first, count);
        ST_TRY(executor->device_functions->write(executor->execution.device,
                                                 binding->offset + first * element_bytes,
                                                 executor->chunk, count * element_bytes, error));
    }
    return ST_OK;
}

st_status st_executor_reset(st_executor *executor, int perturbation, st_error *error) {
    const st_program *program = &executor->execution.plan->program;
    executor->next_step = 0;
    for (int32_t i = 0; i < program->leaves.count; i++)
        if (!changes_every_step(program->leaves.items[i].tensor))
            ST_TRY(write_leaf(executor, &program->leaves.items[i], perturbation, error));
    return ST_OK;
}

st_status st_executor_restore(st_executor *executor, const st_binding *leaf, st_error *error) {
    return write_leaf(executor, leaf, 0, error);
}

static st_status write_batch(st_executor *executor, st_error *error) {
    const st_program *program = &executor->execution.plan->program;
    executor->has_targets = false;
    for (int32_t i = 0; i < program->leaves.count; i++)
        if (changes_every_step(program->leaves.items[i].tensor))
            ST_TRY(write_leaf(executor, &program->leaves.items[i], 0, error));
    return ST_OK;
}

st_status st_take_values(void *context, const st_piece *piece, st_error *error) {
    (void)error;
    memcpy((float *)context + piece->first, piece->values, (size_t)piece->count * sizeof(float));
    return ST_OK;
}

st_status st_executor_read(st_executor *executor, const st_binding *bindings, int32_t index,
                           st_piece_function *take, void *context, st_error *error) {
    const st_binding *binding = &bindings[index];
    const int64_t element_bytes = sizeof(float);
    st_piece piece = {.index = index, .values = (const float *)executor->chunk};
    for (; piece.first < st_elements(binding->tensor); piece.first += piece.count) {
        piece.count = chunk_count(binding->tensor, piece.first);
        ST_TRY(executor->device_functions->read(
            executor->execution.device, binding->offset + piece.first * element_bytes,
            executor->chunk, piece.count * element_bytes, error));
        ST_TRY(take(context, &piece, error));
        report_progress(executor, executor->expected_step_seconds);
    }
    return ST_OK;
}

static st_status run_part(st_executor *executor, const st_watcher *watcher, int32_t first,
                          int32_t end, st_error *error) {
    st_device *device = executor->execution.device;
    if (!watcher || !watcher->announce)
        return executor->device_functions->run(device, first, end, error);
    for (int32_t i = first; i < end; i++) {
        watcher->announce(watcher->context,
                          &executor->execution.plan->program.instructions.items[i]);
        ST_TRY(executor->device_functions->run(device, i, i + 1, error));
    }
    return ST_OK;
}

static st_status run_program(st_executor *executor, const st_watcher *watcher, st_error *error) {
    const st_program *program = &executor->execution.plan->program;
    int32_t done = 0;
    for (int32_t i = 0; watcher && watcher->take_gradient && i < program->gradients.count; i++) {
        int32_t ready = program->gradients.items[i].ready;
        ST_TRY(run_part(executor, watcher, done, ready, error));
        ST_TRY(st_executor_read(executor, program->gradients.items, i, watcher->take_gradient,
                                watcher->context, error));
        done = ready;
    }
    return run_part(executor, watcher, done, program->instructions.count, error);
}

static st_status take_means(const st_group *group, st_step *step, st_error *error) {
    float values[] = {(float)step->loss, (float)step->step_ms, step->has_diverged};
    ST_TRY(group->average(group, values, ST_COUNT(values), error));
    step->loss = values[0];
    step->step_ms = values[1];
    step->has_diverged = values[2] > 0;
    return ST_OK;
}

/* So that no member's device waits for another's loading, or for its batch. */
static st_status line_up(const st_executor *executor, st_error *error) {
    const st_group *group = executor->execution.group;
    return group ? group->average(group, &(float){0}, 1, error) : ST_OK;
}

st_status st_executor_rehearse(st_executor *executor, st_error *error) {
    const st_execution *execution = &executor->execution;
    if (!executor->device_functions->rehearse)
        return ST_OK;
    report_progress(executor, 2 * executor->expected_step_seconds);
    ST_TRY(line_up(executor, error));
    return executor->device_functions->rehearse(execution->device, 0,
                                                execution->plan->program.instructions.count, error);
}

/* Only updates write to what lasts from one step to the next. */
static st_status run_without_updates(st_executor *executor, st_step_time *time, st_error *error) {
    const st_program *program = &executor->execution.plan->program;
    int32_t count = program->instructions.count;
    for (int32_t first = 0, end = 0; first < count; first = ++end) {
        while (end < count &&
               st_op_describe(program->instructions.items[end].op)->kind != ST_KIND_UPDATE)
            end++;
        ST_TRY(run_part(executor, NULL, first, end, error));
    }
    return executor->device_functions->finish(executor->execution.device, time, error);
}

st_status st_executor_settle(st_executor *executor, st_error *error) {
    const st_group *group = executor->execution.group;
    if (!executor->device_functions->rehearse)
        return ST_OK;
    ST_TRY(write_batch(executor, error));
    ST_TRY(line_up(executor, error));
    st_settling settling = {0};
    for (float unsettled = 1; unsettled > 0;) { /* the share of the members */
        st_step_time time;
        report_progress(executor, executor->expected_step_seconds);
        ST_TRY(run_without_updates(executor, &time, error));
        unsettled = !st_settling_add(&settling, &time);
        if (group)
            ST_TRY(group->average(group, &unsettled, 1, error));
    }
    return ST_OK;
}

st_status st_executor_step(st_executor *executor, const st_watcher *watcher, st_step *step,
                           st_error *error) {
    const st_group *group = executor->execution.group;
    st_device *device = executor->execution.device;
    ST_TRY(write_batch(executor, error));
    report_progress(executor, executor->expected_step_seconds);
    ST_TRY(line_up(executor, error));
    double started = st_clock_seconds();
    ST_TRY(run_program(executor, watcher, error));
    ST_TRY(executor->device_functions->finish(device, &step->time, error));
    executor->expected_step_seconds = st_clock_seconds() - started;
    float loss = 0;
    ST_TRY(executor->device_functions->read(device, executor->execution.plan->program.loss_offset,
                                            &loss, sizeof loss, error));
    step->loss = loss;
    step->has_diverged = !isfinite(loss) && executor->has_targets;
    step->step_ms = st_step_ms(&step->time);
    executor->next_step++;
    return group ? take_means(group, step, error) : ST_OK;
}
