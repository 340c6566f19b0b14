/* Arithmetic and memory traffic, one after the other. */
#include "strategies/cost.h"

#include <math.h>
#include <stdlib.h>

static double bytes_touched(const st_operand *operands, int count) {
    double sum = 0;
    for (const st_operand *operand = operands; operand < operands + count; operand++) {
        double bytes = (double)st_dtype_bytes(operand->dtype);
        for (int axis = 0; axis < operand->shape.rank; axis++)
            bytes *= operand->strides[axis] ? (double)operand->shape.sizes[axis] : 1;
        sum += bytes;
    }
    return sum;
}

static double memory_seconds(const st_target *target, const st_instruction *instruction) {
    double bytes = bytes_touched(instruction->inputs, instruction->input_count) +
                   bytes_touched(instruction->inputs, st_op_describe(instruction->op)->writes) +
                   bytes_touched(instruction->outputs, instruction->output_count);
    return bytes / target->memory_bytes_per_second;
}

static double measured_seconds(const st_target *target, const st_instruction *instruction) {
    return target->measured_seconds ? target->measured_seconds(target->observer, instruction) : NAN;
}

double st_estimate_seconds(const st_target *target, const st_instruction *instruction) {
    if (st_op_describe(instruction->op)->kind == ST_KIND_TRANSFER)
        return 0;
    double seconds = measured_seconds(target, instruction);
    if (!isnan(seconds))
        return seconds;
    bool is_product = st_op_describe(instruction->op)->kind == ST_KIND_COMPUTE_BOUND;
    double rate =
        st_target_product_rate(target, is_product ? instruction->precision : ST_PRECISION_FP32);
    return st_instruction_flops(instruction) / rate + memory_seconds(target, instruction);
}

static bool only_recomputes(const st_instruction *instruction) {
    for (int i = 0; i < instruction->node_run_count; i++)
        if (!instruction->node_runs[i].recomputed)
            return false;
    return true;
}

/* `ends` gets the time at which each transfer is over. */
static st_step_estimate simulate(const st_target *target, const st_program *program, double *ends) {
    st_step_estimate estimate = {.measured = target->measured_seconds != NULL};
    double lane = 0;
    for (int32_t i = 0; i < program->instructions.count; i++) {
        const st_instruction *instruction = &program->instructions.items[i];
        double seconds = st_estimate_seconds(target, instruction);
        if (instruction->op == ST_OP_SWAP_OUT || instruction->op == ST_OP_SWAP_IN) {
            const st_operand *moved =
                instruction->input_count ? instruction->inputs : instruction->outputs;
            double transfer = bytes_touched(moved, 1) / target->swap_bytes_per_second;
            estimate.swap_seconds += transfer;
            lane = ends[instruction->attributes.transfer.number] =
                fmax(lane, estimate.seconds) + transfer;
        } else if (instruction->op == ST_OP_AWAIT) {
            seconds = fmax(0, ends[instruction->attributes.transfer.number] - estimate.seconds);
        } else if (instruction->op != ST_OP_ALL_REDUCE) {
            estimate.memory_seconds += memory_seconds(target, instruction);
            estimate.measured &= !isnan(measured_seconds(target, instruction));
        }
        estimate.seconds += seconds;
        estimate.overhead_seconds += only_recomputes(instruction) ? seconds : 0;
    }
    return estimate;
}

st_status st_estimate_step(const st_target *target, const st_program *program,
                           st_step_estimate *estimate, st_error *error) {
    double *ends = calloc((size_t)program->transfer_count + 1, sizeof *ends);
    if (!ends)
        return ST_OUT_OF_MEMORY(error);
    st_target unmeasured = *target;
    unmeasured.measured_seconds = NULL;
    *estimate = simulate(target, program, ends);
    estimate->roofline_seconds =
        target->measured_seconds ? simulate(&unmeasured, program, ends).seconds : estimate->seconds;
    free(ends);
    return ST_OK;
}
