/* Lowers a schedule to a program, in two halves, between which the buffers get their offsets:
 * from the packer, or from a saved plan. */
#pragma once

#include "core/program.h"
#include "strategies/memory/schedule.h"

#define ST_MAX_ARENA_BYTES (INT64_C(1) << 60)

/* All that lowering depends on, besides the schedule. */
typedef struct {
    const st_layouts *layouts;
    const st_target *target;
    bool fuses;             /* operator_fusion */
    bool joins_in_place;    /* the parts of a concat are written where they belong */
    const bool *swap_marks; /* by a storage's tensor id; may be NULL */
    st_precision precision;
} st_lowering;

/* A program whose operands' offsets still count from the start of their buffers. */
typedef struct {
    st_pool *pool;
    const st_target *target;
    st_program program;
    st_operand loss;
} st_draft;

/* Makes instructions, and buffers with sizes and lifetimes. The schedule must be legal. */
st_status st_lower(st_pool *pool, const st_lowering *lowering, const st_schedule *schedule,
                   st_draft *draft, st_error *error);

/* The most bytes that the schedule's program has alive at once. */
st_status st_lowered_peak(const st_lowering *lowering, const st_schedule *schedule, int64_t *bytes,
                          st_error *error);

/* Once the buffers have offsets: turns all offsets into the arena's, and lists the bindings. */
st_status st_link(st_draft *draft, st_error *error);

/* The steps of `st_lower`. */

/* One instruction for each step, and a new buffer for each result. */
st_status st_emit(st_draft *draft, const st_lowering *lowering, const st_schedule *schedule,
                  st_error *error);

/* Merges elementwise instructions into chains and matmuls' epilogues. A group grows no further
 * once it has filled a buffer that is marked in `ends`, which may be NULL. */
st_status st_fuse(st_draft *draft, const bool *ends, st_error *error);

/* Has the producers of a concat's parts write them into its output. */
st_status st_join_in_place(st_draft *draft, st_error *error);

/* Turns the all-reduces into transfers of whole buckets, each awaited as late as can be. */
st_status st_fill_buckets(st_draft *draft, st_error *error);

/* Sets lifetimes, lets outputs overwrite inputs that die, and drops the buffers left unused. */
st_status st_reuse_buffers(st_draft *draft, st_error *error);

/* Whether the output could take over a buffer that the instruction reads, if that died there. The
 * answer is in `could`. False when memory runs out. */
bool st_judge_overwriting(const st_draft *draft, const st_instruction *instruction, int output,
                          int32_t buffer, bool *could);

/* Sets the lifetimes of all but workspaces from the instructions; `end` is 0 for a buffer that
 * none of them touches. */
void st_set_lifetimes(st_draft *draft);

/* What the steps share: operands.c. */

static inline bool st_holds_leaf(const st_buffer *buffer) {
    return buffer->tensor && !buffer->tensor->producer;
}

/* Whether two operands of one buffer are the same elements in the same order. */
bool st_same_elements(const st_operand *a, const st_operand *b);

/* By buffer: how many inputs, and the loss, refer to it. NULL when memory runs out. */
int32_t *st_count_readers(st_pool *pool, const st_draft *draft);

/* A transfer or an await like `model`, with its own copy of the operands. */
bool st_push_transfer(st_draft *draft, st_instruction model, const st_operand *operands);
