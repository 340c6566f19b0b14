/* What the reference kernels share among themselves. "core/ops.h" says what each computes. */
#pragma once

#include "core/base/pool.h"
#include "core/chain.h"
#include "kernels/reference/array.h"

typedef struct {
    st_op op;
    const st_attributes *attributes;
    const st_array *inputs; /* of an elementwise operation: broadcast to the output's shape */
    int input_count;
    const st_array *outputs;
    st_pool scratch; /* released after the call */
} st_reference_call;

/* Runs the operation's kernel. */
st_status st_reference_dispatch(st_reference_call *call, st_error *error);

/* Sums in double that become a float array once they are complete. */
typedef struct {
    st_array layout; /* dense, for offsets into `values` */
    double *values;
} st_reference_sums;

st_status st_reference_sums_create(st_reference_call *call, const st_array *result,
                                   st_reference_sums *sums, st_error *error);
void st_reference_sums_add(const st_reference_sums *sums, const int64_t *index, double term);
void st_reference_sums_store(const st_reference_sums *sums, const st_array *result);

typedef st_status st_reference_kernel(st_reference_call *call, st_error *error);

/* elementwise.c */
st_reference_kernel st_reference_arithmetic, st_reference_copy, st_reference_select,
    st_reference_add_n, st_reference_random_mask;

/* movement.c */
st_reference_kernel st_reference_concat, st_reference_pad, st_reference_gather,
    st_reference_scatter_add, st_reference_reduce;

/* products.c */
st_reference_kernel st_reference_matmul, st_reference_convolve;

/* pools.c */
st_reference_kernel st_reference_max_pool, st_reference_average_pool, st_reference_pool_grad;

/* norms.c */
st_reference_kernel st_reference_batch_norm, st_reference_batch_norm_grad, st_reference_layer_norm,
    st_reference_layer_norm_grad;

/* softmax.c */
st_reference_kernel st_reference_softmax, st_reference_softmax_grad, st_reference_cross_entropy,
    st_reference_cross_entropy_grad;

/* attention.c */
st_reference_kernel st_reference_attention, st_reference_attention_grad;

/* chain.c. The caller releases the scratch. */
st_status st_reference_chain(st_reference_call *call, const st_chain *chain, int output_count,
                             st_error *error);

/* updates.c */
st_reference_kernel st_reference_running_average, st_reference_sgd, st_reference_adamw;

/* Where tap `tap` of the window at `position` falls in an image; false if on padding. All three
 * indices have the image's rank, and `source` takes its first two entries from `position`. */
static inline bool st_reference_locate_tap(const st_window *window, const st_shape *image,
                                           const int64_t *position, const int64_t *tap,
                                           int64_t *source) {
    source[0] = position[0];
    source[1] = position[1];
    for (int axis = 2; axis < image->rank; axis++) {
        int i = axis - 2;
        source[axis] = position[axis] * window->stride[i] + tap[axis] * window->dilation[i] -
                       window->before[i];
        if (source[axis] < 0 || source[axis] >= image->sizes[axis])
            return false;
    }
    return true;
}

/* The window's taps as a shape [1, 1, ...] of the image's rank. */
static inline st_shape st_reference_taps(const st_window *window, const st_shape *image) {
    st_shape taps = {image->rank, {1, 1}};
    for (int axis = 2; axis < image->rank; axis++)
        taps.sizes[axis] = window->size[axis - 2];
    return taps;
}
