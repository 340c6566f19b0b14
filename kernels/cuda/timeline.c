/* Events order the lanes against the main stream, and time it. */
#include "kernels/cuda/timeline.h"

#include "core/text/units.h"

#include <nvtx3/nvToolsExt.h>

static st_status prepare(st_cuda_timeline *self, st_pool *pool, int32_t step, st_error *error) {
    const st_instruction *instruction = &self->program->instructions.items[step];
    struct st_step_events *events = &self->events[step];
    self->calls[step] = (st_cuda_call){self->cuda, instruction, self->arena, .pool = pool};
    ST_CUDA(cudaEventCreate(&events->after));
    if (st_cuda_kernels(instruction->op))
        return st_cuda_prepare(&self->calls[step], error);
    if (instruction->op == ST_OP_AWAIT)
        return ST_OK;
    self->starts[instruction->attributes.transfer.number] = step;
    ST_CUDA(cudaEventCreate(&events->began));
    return st_cuda_check(cudaEventCreate(&events->ended), "cudaEventCreate", error);
}

st_status st_cuda_timeline_load(st_cuda_timeline *self, st_pool *pool, const st_program *program,
                                st_error *error) {
    int32_t steps = program->instructions.count;
    self->calls = ST_NEW(pool, st_cuda_call, steps);
    self->events = ST_NEW(pool, struct st_step_events, steps);
    self->unread = ST_NEW(pool, st_run, steps);
    self->starts = ST_NEW(pool, int32_t, program->transfer_count);
    if (!self->calls || !self->events || !self->unread || !self->starts)
        return ST_OUT_OF_MEMORY(error);
    self->program = program;
    void *arena = NULL, *spill = NULL;
    if (st_cuda_check(cudaMalloc(&arena, (size_t)program->arena_bytes), "cudaMalloc", error) !=
        ST_OK)
        return ST_FAIL(error, ST_FAILED, "the GPU cannot give %s: %s",
                       st_format_bytes(program->arena_bytes).text, error->message);
    self->arena = arena;
    if (program->spill_bytes > 0)
        ST_CUDA(cudaHostAlloc(&spill, (size_t)program->spill_bytes, cudaHostAllocDefault));
    self->spill = spill;
    ST_CUDA(cudaEventCreate(&self->origin));
    ST_CUDA(cudaEventCreate(&self->fork));
    for (int32_t step = 0; step < steps; step++) {
        if (prepare(self, pool, step, error) != ST_OK) {
            st_error_locate(error, "%s",
                            st_op_describe(program->instructions.items[step].op)->name);
            return error->status;
        }
    }
    return ST_OK;
}

static void destroy_event(cudaEvent_t *event) {
    if (*event)
        cudaEventDestroy(*event);
    *event = NULL;
}

/* Nothing can be done about a failure here, and the next call will show it. An all-reduce that
 * stalls, on its lane or in a graph on the main stream, ends only when the group is left. */
void st_cuda_timeline_unload(st_cuda_timeline *self) {
    if (!self->program)
        return;
    if (st_nccl_wait(&self->nccl, self->lanes[ST_LANE_REDUCE], &(st_error){0}) != ST_OK ||
        st_nccl_wait(&self->nccl, self->cuda->stream, &(st_error){0}) != ST_OK)
        st_nccl_leave(&self->nccl);
    cudaDeviceSynchronize();
    destroy_event(&self->origin);
    destroy_event(&self->fork);
    for (int32_t step = 0; step < self->program->instructions.count; step++) {
        destroy_event(&self->events[step].after);
        destroy_event(&self->events[step].began);
        destroy_event(&self->events[step].ended);
        st_cuda_remove_launches(&self->calls[step]);
    }
    cudaFree(self->arena);
    if (self->spill)
        cudaFreeHost(self->spill);
    self->program = NULL;
    self->arena = self->spill = NULL;
    self->unread_count = 0;
    self->spans = NULL;
}

static st_status start_transfer(st_cuda_timeline *self, int32_t step, st_error *error) {
    const st_instruction *instruction = self->calls[step].instruction;
    const struct st_step_events *events = &self->events[step];
    bool out = instruction->op == ST_OP_SWAP_OUT, reduces = instruction->op == ST_OP_ALL_REDUCE;
    cudaStream_t lane = self->lanes[reduces ? ST_LANE_REDUCE : out ? ST_LANE_OUT : ST_LANE_IN];
    ST_CUDA(cudaEventRecord(self->fork, self->cuda->stream));
    ST_CUDA(cudaStreamWaitEvent(lane, self->fork, 0));
    if (self->spans)
        ST_CUDA(cudaEventRecord(events->began, lane));
    if (reduces) {
        ST_TRY(st_nccl_average(&self->nccl, instruction, self->arena, lane, error));
    } else {
        const st_operand *buffer = out ? instruction->inputs : instruction->outputs;
        char *device = self->arena + buffer->offset,
             *host = self->spill + instruction->attributes.transfer.spill_offset;
        ST_CUDA(cudaMemcpyAsync(out ? host : device, out ? device : host,
                                (size_t)buffer->shape.sizes[0],
                                out ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice, lane));
    }
    return st_cuda_check(cudaEventRecord(events->ended, lane), "cudaEventRecord", error);
}

static st_status send(st_cuda_timeline *self, int32_t step, st_error *error) {
    const st_instruction *instruction = self->calls[step].instruction;
    if (instruction->op == ST_OP_AWAIT) {
        cudaEvent_t ended =
            self->events[self->starts[instruction->attributes.transfer.number]].ended;
        return st_cuda_check(cudaStreamWaitEvent(self->cuda->stream, ended, 0),
                             "cudaStreamWaitEvent", error);
    }
    return self->events[step].began ? start_transfer(self, step, error)
                                    : st_cuda_run(&self->calls[step], error);
}

typedef enum { WORKS, AWAITS_SWAP, AWAITS_ALL_REDUCE } activity;

static activity activity_of(const st_cuda_timeline *self, int32_t step) {
    const st_instruction *instructions = self->program->instructions.items;
    if (instructions[step].op != ST_OP_AWAIT)
        return WORKS;
    int32_t start = self->starts[instructions[step].attributes.transfer.number];
    return instructions[start].op == ST_OP_ALL_REDUCE ? AWAITS_ALL_REDUCE : AWAITS_SWAP;
}

/* An event takes time of its own, so instructions with the same phase and activity are timed
 * together, as a stretch. In a recording each stands alone. */
static int32_t end_of_stretch(const st_cuda_timeline *self, int32_t first, int32_t end) {
    const st_instruction *instructions = self->program->instructions.items;
    int32_t step = first + 1;
    while (!self->spans && step < end && instructions[step].phase == instructions[first].phase &&
           activity_of(self, step) == activity_of(self, first))
        step++;
    return step;
}

/* In a capture an ordinary record is only an edge of the graph, and gives no time. */
static st_status stamp(const st_cuda_timeline *self, cudaEvent_t event, bool capturing,
                       st_error *error) {
    unsigned flags = capturing ? cudaEventRecordExternal : cudaEventRecordDefault;
    return st_cuda_check(cudaEventRecordWithFlags(event, self->cuda->stream, flags),
                         "cudaEventRecord", error);
}

static st_status send_stretch(st_cuda_timeline *self, int32_t first, int32_t end, bool capturing,
                              st_error *error) {
    for (int32_t step = first; step < end; step++) {
        if (send(self, step, error) != ST_OK) {
            st_error_locate(error, "%s", st_op_describe(self->calls[step].instruction->op)->name);
            return error->status;
        }
    }
    return stamp(self, self->events[end - 1].after, capturing, error);
}

st_status st_cuda_timeline_send(st_cuda_timeline *self, st_run run, bool capturing,
                                st_error *error) {
    const st_instruction *instructions = self->program->instructions.items;
    st_status status = self->unread_count ? ST_OK : stamp(self, self->origin, capturing, error);
    for (int32_t first = run.first; first < run.end && status == ST_OK;) {
        st_phase phase = instructions[first].phase;
        nvtxRangePushA(st_phase_name(phase));
        for (int32_t next; first < run.end && status == ST_OK && instructions[first].phase == phase;
             first = next) {
            next = end_of_stretch(self, first, run.end);
            status = send_stretch(self, first, next, capturing, error);
        }
        nvtxRangePop();
    }
    return status;
}

/* A run that came round again would record over events that have not been read. */
st_status st_cuda_timeline_expect(st_cuda_timeline *self, st_run run, st_error *error) {
    if (self->unread_count > 0 && run.first < self->unread[self->unread_count - 1].end)
        return ST_FAIL(error, ST_FAILED, "a step must be finished before the next is run");
    self->unread[self->unread_count++] = run;
    return ST_OK;
}

static st_status between(cudaEvent_t from, cudaEvent_t to, double *ms, st_error *error) {
    float elapsed = 0;
    ST_CUDA(cudaEventElapsedTime(&elapsed, from, to));
    *ms = elapsed;
    return ST_OK;
}

static st_status read_stretch(const st_cuda_timeline *self, int32_t first, cudaEvent_t before,
                              cudaEvent_t after, st_step_time *time, st_error *error) {
    double ms;
    ST_TRY(between(before, after, &ms, error));
    time->phase_ms[self->calls[first].instruction->phase] += ms;
    time->swap_wait_ms += activity_of(self, first) == AWAITS_SWAP ? ms : 0;
    time->communication_ms += activity_of(self, first) == AWAITS_ALL_REDUCE ? ms : 0;
    if (!self->spans)
        return ST_OK;
    const struct st_step_events *own = &self->events[first];
    st_span *span = &self->spans[first];
    ST_TRY(between(self->origin, own->began ? own->began : before, &span->start_ms, error));
    return between(self->origin, own->ended ? own->ended : after, &span->end_ms, error);
}

/* A stretch is charged from the end of the one before, so that no gap goes uncounted. */
st_status st_cuda_timeline_read(st_cuda_timeline *self, st_step_time *time, st_error *error) {
    int32_t count = self->unread_count;
    cudaEvent_t before = self->origin;
    self->unread_count = 0;
    for (int32_t i = 0; i < count; i++) {
        for (int32_t first = self->unread[i].first, end; first < self->unread[i].end; first = end) {
            end = end_of_stretch(self, first, self->unread[i].end);
            ST_TRY(read_stretch(self, first, before, self->events[end - 1].after, time, error));
            before = self->events[end - 1].after;
        }
    }
    self->spans = NULL;
    return ST_OK;
}
