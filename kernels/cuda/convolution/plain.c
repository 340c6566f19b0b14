/* The launches of gpu/convolution.cu. */
#include "kernels/convolution.h"
#include "kernels/cuda/launches/packs.h"
#include "kernels/cuda/launches/windows.h"

enum { LEAST_SPLIT = 256 }; /* pixels that are worth a block of their own */

/* A group's product. */
typedef struct {
    const void *kernel;
    int64_t rows, columns, depth;
} product;

static int64_t count_pixels(const st_shape *shape) {
    return shape->sizes[0] * st_shape_span(shape, 2, shape->rank);
}

static product product_of(const st_instruction *instruction) {
    st_convolution_operands operands = st_convolution_operands_of(instruction);
    const st_shape *weights = &operands.weights->shape;
    int64_t outputs = weights->sizes[0] / instruction->attributes.window.groups;
    int64_t channels = weights->sizes[1], taps = st_shape_span(weights, 2, weights->rank);
    int64_t windows = count_pixels(&operands.y->shape);
    if (instruction->op == ST_OP_CONV)
        return (product){st_gpu_convolve(), outputs, windows, channels * taps};
    if (instruction->op == ST_OP_CONV_GRAD_WEIGHT)
        return (product){st_gpu_convolve_grad_weight(), channels * taps, outputs, windows};
    return (product){st_gpu_convolve_grad_input(), channels,
                     count_pixels(&instruction->outputs->shape), outputs * taps};
}

static int64_t count_tiles(const st_instruction *instruction) {
    product p = product_of(instruction);
    return st_divide_up(p.rows, ST_GPU_PRODUCT_TILE) *
           st_divide_up(p.columns, ST_GPU_PRODUCT_TILE) * instruction->attributes.window.groups;
}

/* The weights' gradient has few tiles and long sums, which are split to occupy the GPU. */
static int64_t splits_of(const st_cuda *cuda, const st_instruction *instruction) {
    int64_t tiles = count_tiles(instruction);
    if (instruction->op != ST_OP_CONV_GRAD_WEIGHT || tiles == 0 || tiles > cuda->multiprocessors)
        return 1;
    return st_cuda_clamp(product_of(instruction).depth / LEAST_SPLIT, 1,
                         cuda->multiprocessors / tiles);
}

static st_status workspace(const st_cuda *cuda, const st_instruction *instruction, int64_t *bytes,
                           st_error *error) {
    (void)error;
    int64_t splits = splits_of(cuda, instruction);
    *bytes = splits > 1 ? splits * st_cuda_bytes(instruction->outputs) : 0;
    return ST_OK;
}

static st_status prepare(st_cuda_call *call, st_error *error) {
    const st_instruction *instruction = call->instruction;
    st_gpu_arguments arguments = st_cuda_arguments(call);
    const st_window *window = &instruction->attributes.window;
    st_convolution_operands operands = st_convolution_operands_of(instruction);
    ST_TRY(st_cuda_window(window, &operands.x->shape, &operands.y->shape,
                          &arguments.convolution.window, error));
    product p = product_of(instruction);
    arguments.convolution.rows = p.rows;
    arguments.convolution.columns = p.columns;
    arguments.convolution.depth = p.depth;
    int64_t splits = splits_of(call->cuda, instruction);
    if (splits > 1)
        arguments.data[2] = call->arena + instruction->workspace_offset;
    ST_TRY(st_cuda_add_kernel(call, p.kernel, count_tiles(instruction), splits, &arguments, error));
    return splits > 1 ? st_cuda_add_sum_of_splits(call, splits, error) : ST_OK;
}

const st_kernel st_cuda_plain_convolution = {"plain", .workspace = workspace, .prepare = prepare};
