/* Windows as gpu/windows.cuh wants them, and the launches of gpu/pools.cu. */
#include "kernels/cuda/launches/windows.h"

#include "kernels/cuda/launches/packs.h"

#include <math.h>

enum { MOST = 1 << 30 }; /* so that a number, and a few steps past it, fit in an int */

static st_gpu_size size_of(int64_t value) {
    return (st_gpu_size){(int)value, st_gpu_inverse(value)};
}

/* In doubles, which do not overflow. A window's fields are small already. */
static st_status check_size(const st_window *window, const st_shape *image, const st_shape *result,
                            st_error *error) {
    double pixels = (double)image->sizes[0];
    double covered = fmax((double)image->sizes[1], (double)result->sizes[1]);
    for (int i = 0; i < image->rank - 2; i++) {
        pixels *= (double)(window->before[i] + image->sizes[2 + i] + window->after[i]);
        covered *= (double)window->size[i];
    }
    if (pixels > MOST)
        return ST_FAIL(error, ST_FAILED, "its padded images have over %d pixels in all", MOST);
    if (covered > MOST)
        return ST_FAIL(error, ST_FAILED, "its window covers over %d elements", MOST);
    return ST_OK;
}

st_status st_cuda_window(const st_window *window, const st_shape *image, const st_shape *result,
                         st_gpu_window *converted, st_error *error) {
    ST_TRY(check_size(window, image, result, error));
    int64_t groups = window->groups > 1 ? window->groups : 1;
    st_gpu_window padded = {.batch = (int)image->sizes[0],
                            .channels = size_of(image->sizes[1]),
                            .outputs = (int)result->sizes[1],
                            .group_channels = (int)(image->sizes[1] / groups),
                            .group_outputs = (int)(result->sizes[1] / groups),
                            .counts_padding = window->counts_padding};
    for (int axis = 0; axis < ST_MAX_SPATIAL_RANK; axis++) {
        int own = axis - ST_MAX_SPATIAL_RANK + image->rank - 2;
        padded.image[axis] = size_of(own < 0 ? 1 : image->sizes[2 + own]);
        padded.result[axis] = size_of(own < 0 ? 1 : result->sizes[2 + own]);
        padded.size[axis] = size_of(own < 0 ? 1 : window->size[own]);
        padded.stride[axis] = size_of(own < 0 ? 1 : window->stride[own]);
        padded.dilation[axis] = size_of(own < 0 ? 1 : window->dilation[own]);
        padded.before[axis] = own < 0 ? 0 : (int)window->before[own];
    }
    padded.taps =
        size_of((int64_t)padded.size[0].value * padded.size[1].value * padded.size[2].value);
    *converted = padded;
    return ST_OK;
}

static const void *(*const pools[ST_OP_COUNT])(int width) = {
    [ST_OP_MAX_POOL] = st_gpu_max_pool,
    [ST_OP_MAX_POOL_GRAD] = st_gpu_max_pool_grad,
    [ST_OP_AVERAGE_POOL] = st_gpu_average_pool,
    [ST_OP_AVERAGE_POOL_GRAD] = st_gpu_average_pool_grad,
};

static st_status prepare(st_cuda_call *call, st_error *error) {
    const st_instruction *instruction = call->instruction;
    st_op op = instruction->op;
    bool forward = op == ST_OP_MAX_POOL || op == ST_OP_AVERAGE_POOL;
    const st_operand *from = instruction->inputs, *to = instruction->outputs;
    bool has_choices = op == ST_OP_MAX_POOL || op == ST_OP_MAX_POOL_GRAD;
    const st_operand *choices = (forward ? to : from) + 1;
    st_gpu_arguments arguments = {.fault = NULL};
    st_cuda_bind(call, from, 0, &arguments);
    st_cuda_bind(call, to, 1, &arguments);
    if (has_choices)
        st_cuda_bind(call, choices, 2, &arguments);
    const st_window *window = &instruction->attributes.window;
    const st_shape *image = &(forward ? from : to)->shape, *result = &(forward ? to : from)->shape;
    ST_TRY(st_cuda_window(window, image, result, &arguments.window, error));
    arguments.window.wide_choices = has_choices && choices->dtype == ST_I64;
    int width = st_cuda_are_aligned(&arguments, 0x7) && !arguments.window.wide_choices
                    ? st_cuda_width(from->dtype, from->shape.sizes[1])
                    : 1;
    return st_cuda_add_kernel(call, pools[op](width),
                              st_cuda_blocks(call->cuda, st_shape_elements(&to->shape) / width), 1,
                              &arguments, error);
}

const st_kernel st_cuda_pooling = {.prepare = prepare};
