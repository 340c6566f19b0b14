/* What the lanes' threads do, and how the instructions reach them. */
#include "kernels/cpu/transfers/transfers.h"

#include "core/base/clock.h"

#include <stdlib.h>

void st_recording_note(const st_recording *recording, int32_t step, double start_seconds) {
    if (recording->spans)
        recording->spans[step] = (st_span){(start_seconds - recording->start_seconds) * 1e3,
                                           (st_clock_seconds() - recording->start_seconds) * 1e3};
}

static st_status all_reduce(const st_transfers *self, const st_instruction *instruction,
                            st_error *error) {
    for (int i = 0; i < instruction->input_count; i++) {
        const st_operand *values = &instruction->inputs[i];
        ST_TRY(self->group->average(self->group, (float *)(self->arena + values->offset),
                                    st_shape_elements(&values->shape), error));
    }
    return ST_OK;
}

static st_status transfer(void *context, int32_t step, st_error *error) {
    const st_transfers *self = context;
    const st_instruction *instruction = &self->program->instructions.items[step];
    double start = st_clock_seconds();
    if (instruction->op == ST_OP_ALL_REDUCE) {
        ST_TRY(all_reduce(self, instruction, error));
    } else {
        bool out = instruction->op == ST_OP_SWAP_OUT;
        const st_operand *buffer = out ? instruction->inputs : instruction->outputs;
        ST_TRY(st_spill_move(&self->spill, out, self->arena + buffer->offset,
                             instruction->attributes.transfer.spill_offset, buffer->shape.sizes[0],
                             error));
    }
    st_recording_note(self->recording, step, start);
    return ST_OK;
}

st_status st_transfers_load(st_transfers *self, const st_program *program, char *arena,
                            st_error *error) {
    if (program->transfer_count == 0)
        return ST_OK;
    self->program = program;
    self->arena = arena;
    self->started = calloc((size_t)program->transfer_count, sizeof *self->started);
    if (!self->started)
        return ST_OUT_OF_MEMORY(error);
    if (self->group)
        ST_TRY(st_lane_create(transfer, self, program->transfer_count, &self->reductions, error));
    if (program->spill_bytes == 0)
        return ST_OK;
    ST_TRY(st_spill_open(&self->spill, program->spill_bytes, error));
    return st_lane_create(transfer, self, program->transfer_count, &self->swaps, error);
}

void st_transfers_unload(st_transfers *self) {
    st_lane_destroy(self->swaps);
    st_lane_destroy(self->reductions);
    st_spill_close(&self->spill);
    free(self->started);
    self->swaps = self->reductions = NULL;
    self->started = NULL;
}

st_status st_transfers_run(st_transfers *self, int32_t step, st_step_time *time, st_error *error) {
    const st_instruction *instruction = &self->program->instructions.items[step];
    struct st_started_transfer *started = &self->started[instruction->attributes.transfer.number];
    if (instruction->op != ST_OP_AWAIT) {
        started->lane = instruction->op == ST_OP_ALL_REDUCE ? self->reductions : self->swaps;
        if (!started->lane)
            return ST_FAIL(error, ST_FAILED, "the device has joined no group");
        started->ticket = st_lane_add(started->lane, step);
        return ST_OK;
    }
    double start = st_clock_seconds();
    ST_TRY(st_lane_wait(started->lane, started->ticket, error));
    *(started->lane == self->swaps ? &time->swap_wait_ms : &time->communication_ms) +=
        (st_clock_seconds() - start) * 1e3;
    st_recording_note(self->recording, step, start);
    return ST_OK;
}
