/* Attention by cuDNN. Kernels of gpu/attention_staging.cu put the mask, the dropout and the
 * statistics into its forms, in the workspace, and the plain ones finish the rows it leaves over.
 */
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/cudnn/plans.h"
#include "kernels/cuda/gpu/attention.h"

/* cuDNN does not check the limits of this file, but may give wrong numbers beyond them. They are
 * those that NVIDIA's cudnn-frontend or PyTorch enforces, or works round. */
enum {
    LEAST_VERSION = 91002,
    LEAST_VERSION_FOR_ANY_KEYS = 91501, /* before it, the gradient needs whole tiles of keys */
    TILE_OF_KEYS = 128,
    MOST_IN_GRID = 65535, /* of the batch, and of the heads: each is an axis of its grid */
};

/* A bias and dropout take memory for each score. The plain kernel takes none. */
enum { MOST_BYTES_BY_SCORE = 1 << 30 };

/* Whether cuDNN uses the operand where it lies. */
static bool is_direct(int slot) {
    return slot != ST_ATTENTION_MASK && slot != ST_ATTENTION_CLOCK &&
           slot != ST_ATTENTION_STATISTICS;
}

static bool has_fit_layout(const st_cuda *cuda, const st_operand *operand) {
    const int64_t *sizes = operand->shape.sizes, *strides = operand->strides;
    int64_t unit = ST_CUDNN_ALIGNMENT / st_dtype_bytes(operand->dtype), span = sizes[ST_COLUMNS];
    int64_t most_columns = cuda->architecture / 10 == 9 ? 256 : 128;
    bool fits = operand->dtype == ST_BF16 && sizes[ST_ROWS] > 1 && sizes[ST_COLUMNS] > 0 &&
                sizes[ST_COLUMNS] % unit == 0 && sizes[ST_COLUMNS] <= most_columns;
    for (int axis = ST_BATCH; axis < ST_COLUMNS; axis++) {
        fits &= sizes[axis] == 1 || (strides[axis] > 0 && strides[axis] % unit == 0);
        span += (sizes[axis] - 1) * strides[axis];
    }
    return fits && span <= INT32_MAX;
}

static int64_t slot_bytes(const st_instruction *instruction, int slot) {
    st_type type = st_attention_scratch_type(instruction, slot);
    return st_cuda_align(st_shape_elements(&type.shape) * st_dtype_bytes(type.dtype));
}

/* Where a slot starts in the workspace. After the last comes cuDNN's own part. */
static int64_t slot_offset(const st_instruction *instruction, int slot) {
    int64_t offset = 0;
    for (int before = ST_ATTENTION_EXPECTED; before < slot; before++)
        offset += slot_bytes(instruction, before);
    return offset;
}

static bool is_new_enough(const st_cuda *cuda, const st_instruction *instruction) {
    int64_t keys = instruction->inputs[ST_ATTENTION_K].shape.sizes[ST_ROWS];
    bool has_part_tile = instruction->op == ST_OP_ATTENTION_GRAD && keys % TILE_OF_KEYS != 0;
    int least = has_part_tile ? LEAST_VERSION_FOR_ANY_KEYS : LEAST_VERSION;
    if (cudnnGetVersion() >= (size_t)least)
        return true;
    st_device_notify(cuda->device,
                     "attention runs on a much slower kernel: this call needs cuDNN %d.%d.%d; "
                     "install that or a later one before you trust these timings",
                     least / 10000, least / 100 % 100, least % 100);
    return false;
}

static bool is_within_limits(const st_cuda *cuda, const st_instruction *instruction) {
    const int64_t *sizes = instruction->inputs[ST_ATTENTION_Q].shape.sizes;
    if ((float)instruction->attributes.attention.drop >= 1 || sizes[ST_BATCH] > MOST_IN_GRID ||
        sizes[ST_HEADS] > MOST_IN_GRID)
        return false;
    for (int slot = 0; slot < st_operand_count(instruction); slot++)
        if (is_direct(slot) && !has_fit_layout(cuda, st_operand_at(instruction, slot)))
            return false;
    return slot_bytes(instruction, ST_ATTENTION_BIAS) +
               slot_bytes(instruction, ST_ATTENTION_KEPT) <=
           MOST_BYTES_BY_SCORE;
}

static st_fitness fitness(const st_cuda *cuda, const st_instruction *instruction) {
    if (!is_within_limits(cuda, instruction) || !is_new_enough(cuda, instruction))
        return ST_DECLINES;
    st_cudnn_graph graph;
    st_attention_graph(instruction, &graph);
    return st_cudnn_takes(cuda, &graph) ? ST_SUITED : ST_DECLINES;
}

/* It starts with all that the plain kernel needs. */
static st_status workspace(const st_cuda *cuda, const st_instruction *instruction, int64_t *bytes,
                           st_error *error) {
    (void)error;
    st_cudnn_graph graph;
    st_attention_graph(instruction, &graph);
    *bytes = slot_offset(instruction, ST_ATTENTION_SLOTS) + st_cudnn_workspace_bytes(cuda, &graph);
    return ST_OK;
}

/* A kernel that passes over the elements of a slot, if the call has that. */
static st_status add_staging(st_cuda_call *call, const void *kernel, int slot,
                             const st_gpu_arguments *arguments, st_error *error) {
    st_type type = st_attention_scratch_type(call->instruction, slot);
    int64_t rows = st_shape_span(&type.shape, 0, type.shape.rank - 1);
    int64_t threads = slot == ST_ATTENTION_LOG_SUMS ? rows : rows * ST_GPU_THREADS;
    if (!arguments->data[slot])
        return ST_OK;
    return st_cuda_add_kernel(call, kernel, st_cuda_blocks(call->cuda, threads), 1, arguments,
                              error);
}

static st_status prepare(st_cuda_call *call, st_error *error) {
    const st_instruction *instruction = call->instruction;
    for (int slot = 0; slot < st_operand_count(instruction); slot++)
        if (is_direct(slot) && !st_cudnn_is_aligned(st_operand_at(instruction, slot)))
            return st_cuda_plain_attention.prepare(call, error);
    char *scratch = call->arena + instruction->workspace_offset;
    st_gpu_arguments arguments = st_attention_arguments(call);
    for (int slot = ST_ATTENTION_EXPECTED; slot < ST_ATTENTION_SLOTS; slot++)
        if (slot_bytes(instruction, slot) > 0)
            arguments.data[slot] = scratch + slot_offset(instruction, slot);
    st_cudnn_graph graph;
    st_attention_graph(instruction, &graph);
    bool forward = instruction->op == ST_OP_ATTENTION;

    ST_TRY(add_staging(call, st_gpu_attention_bias(), ST_ATTENTION_BIAS, &arguments, error));
    ST_TRY(add_staging(call, st_gpu_attention_kept(), ST_ATTENTION_KEPT, &arguments, error));
    if (!forward)
        ST_TRY(add_staging(call, st_gpu_attention_to_log_sums(), ST_ATTENTION_LOG_SUMS, &arguments,
                           error));
    ST_TRY(st_cudnn_add_launch(call, &graph, arguments.data,
                               scratch + slot_offset(instruction, ST_ATTENTION_SLOTS), error));
    if (forward)
        ST_TRY(add_staging(call, st_gpu_attention_from_log_sums(), ST_ATTENTION_LOG_SUMS,
                           &arguments, error));
    return st_attention_reads_mask(instruction) ? st_attention_add_plain(call, &arguments, error)
                                                : ST_OK;
}

const st_kernel st_cuda_cudnn_attention = {"cudnn", fitness, workspace, .prepare = prepare};
