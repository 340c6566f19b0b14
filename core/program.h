/* A program: one training step as a flat list of kernel calls, with offsets into one arena. It
 * holds no views and allocates nothing. It points into the graph that it was lowered from. */
#pragma once

#include "core/chain.h"
#include "core/graph.h"

typedef struct {
    st_dtype dtype;
    st_shape shape;
    int64_t strides[ST_MAX_RANK]; /* in elements */
    int64_t offset;               /* of element 0, in bytes from the start of the arena */
    int32_t buffer;               /* which of the program's buffers it lies in */
} st_operand;

/* TF32 lets matmuls and convolutions round their float32 factors. Bf16 is in the operands' types,
 * so to a kernel it is the same as fp32. */
typedef enum {
    ST_PRECISION_FP32,
    ST_PRECISION_TF32,
    ST_PRECISION_BF16,
    ST_PRECISION_COUNT
} st_precision;

extern const char *const st_precision_names[ST_PRECISION_COUNT];

static inline const char *st_precision_name(st_precision precision) {
    return st_precision_names[precision];
}

/* The largest relative error with which it rounds a float32. */
static inline double st_precision_rounding(st_precision precision) {
    return precision == ST_PRECISION_TF32   ? 0x1p-11
           : precision == ST_PRECISION_BF16 ? st_dtype_describe(ST_BF16)->rounding
                                            : 0;
}

/* Whether a precision bears on the operation. The factors are its first two inputs. */
static inline bool st_op_has_factors(st_op op) {
    return op == ST_OP_MATMUL || op == ST_OP_CONV || op == ST_OP_CONV_GRAD_INPUT ||
           op == ST_OP_CONV_GRAD_WEIGHT;
}

/* One run of a graph's node, within an instruction. */
typedef struct {
    const st_node *node;
    bool recomputed;
} st_node_run;

/* Operands meet the operation's layout ("core/ops.h"). The inputs of an elementwise operation come
 * broadcast to the output's shape. No output is empty or overlaps itself. */
typedef struct {
    st_op op;
    st_phase phase;
    /* For names and logs; kernels must not need these. */
    const st_node *node; /* the main one; of a transfer, the producer of what it moves first */
    const st_node_run *node_runs; /* several if fused, and none in a transfer */
    int node_run_count;
    const st_chain *chain; /* of ST_OP_CHAIN; of a matmul, its epilogue or NULL */
    st_attributes attributes;
    int input_count, output_count;
    st_operand *inputs, *outputs;
    int64_t workspace_offset, workspace_bytes; /* scratch memory, for this call only */
    st_precision precision;
    const char *kernel; /* one that the target names for this call; NULL leaves it to the device */
} st_instruction;

/* Inputs first, then outputs. */
static inline int st_operand_count(const st_instruction *instruction) {
    return instruction->input_count + instruction->output_count;
}

static inline st_operand *st_operand_at(const st_instruction *instruction, int index) {
    return index < instruction->input_count
               ? &instruction->inputs[index]
               : &instruction->outputs[index - instruction->input_count];
}

static inline double st_instruction_flops(const st_instruction *instruction) {
    double flops = 0;
    for (int i = 0; i < instruction->node_run_count; i++)
        flops += instruction->node_runs[i].node->flops;
    return flops;
}

typedef enum {
    ST_MEMORY_PARAMETERS,
    ST_MEMORY_OPTIMIZER_STATE,
    ST_MEMORY_CONSTANTS, /* and running statistics */
    ST_MEMORY_INPUTS,
    ST_MEMORY_ACTIVATIONS,
    ST_MEMORY_GRADIENTS,
    ST_MEMORY_WORKSPACE,
    ST_MEMORY_KIND_COUNT
} st_memory_kind;

const char *st_memory_kind_name(st_memory_kind kind);

typedef struct {
    int64_t offset, bytes;
    int32_t first, end; /* alive during instructions [first, end) */
    st_memory_kind kind;
    const st_tensor *tensor; /* the first that it holds; NULL for a workspace */
    bool marked;             /* by the user, for swapping */
    bool swapped;            /* so it is aligned to ST_SPILL_ALIGNMENT */
} st_buffer;

/* Where a dense tensor lies, once instructions [0, ready) have run and no more. */
typedef struct {
    const st_tensor *tensor;
    int64_t offset;
    int32_t ready;
} st_binding;

typedef struct {
    ST_LIST(st_instruction) instructions;
    ST_LIST(st_buffer) buffers;
    ST_LIST(st_binding) leaves;    /* always in place: to load, or to write before each step */
    ST_LIST(st_binding) gradients; /* of `tensor`, a parameter; in the order of `ready` */
    int64_t loss_offset;           /* a float, there at the end of the step */
    int64_t arena_bytes;
    int64_t spill_bytes; /* the space off the device that swaps use */
    int32_t transfer_count;
} st_program;

/* Equal for calls that differ only in where their operands lie. */
uint64_t st_call_signature(const st_instruction *instruction);

/* Equal for programs that make the same calls on the same memory. */
uint64_t st_program_fingerprint(const st_program *program);

/* Of the buffers' sizes and lifetimes. */
uint64_t st_buffers_fingerprint(const st_program *program);

/* The most bytes alive at once, and what they hold then. `by_kind` may be NULL. */
st_status st_program_live_peak(const st_program *program, int64_t *peak_bytes,
                               int64_t by_kind[ST_MEMORY_KIND_COUNT], st_error *error);

/* Spill offsets and a spill space's size are multiples of this, as direct I/O wants. So are the
 * offset and the size of every buffer that is swapped. */
enum { ST_SPILL_ALIGNMENT = 4096 };

/* All that planning knows of a device. */
typedef struct {
    const char *device; /* "cpu" */
    int threads;
    int64_t alignment; /* of every buffer, in bytes */
    /* The scratch memory that a call needs, from its operands' types and strides alone. */
    st_status (*workspace_bytes)(void *context, const st_instruction *instruction, int64_t *bytes,
                                 st_error *error);
    void *context;
    /* Round figures for the kind of device, from which the planner guesses what overlaps. */
    double flops_per_second, memory_bytes_per_second;
    /* How many times as fast its products are at a precision; 0 counts as 1. Where they are faster
     * it has tensor cores, which want aligned rows. */
    double speedups[ST_PRECISION_COUNT];
    double swap_bytes_per_second; /* 0 if it cannot swap */
    const char *why_no_swapping;
    bool wants_causal; /* its attention gains from `causal`, which takes time to find out */
    int precisions;    /* bit p: it has precision p, besides float32 */
    const char *why_no_precision[ST_PRECISION_COUNT]; /* or NULL */
    /* The `index`-th kernel that can run a call, starting with the device's own choice; NULL past
     * the last, or where there is no choice. Names last for ever. May be NULL itself. */
    const char *(*kernel_name)(void *context, const st_instruction *instruction, int index);

    /* What whoever plans may add to the device's own description. Each may be NULL. */
    /* The time that a call was seen to take, from its operands' types and strides alone; NaN if it
     * cannot be timed. With it, `swap_bytes_per_second` is a measurement too. */
    double (*measured_seconds)(void *observer, const st_instruction *instruction);
    void (*progress)(void *observer); /* a sign of life: cheap, and for long loops to call */
    void *observer;
} st_target;

static inline double st_target_product_rate(const st_target *target, st_precision precision) {
    double speedup = target->speedups[precision];
    return target->flops_per_second * (speedup > 0 ? speedup : 1);
}

static inline void st_target_progress(const st_target *target) {
    if (target->progress)
        target->progress(target->observer);
}
