/* The kernels of a convolution in its three directions, and what they share. table.c has their
 * order. */
#pragma once

#include "kernels/convolution.h"
#include "kernels/cpu/kernel.h"

extern const st_kernel st_convolution_depthwise, st_convolution_winograd_4,
    st_convolution_winograd_2, st_convolution_pointwise, st_convolution_unfolded,
    st_convolution_onednn, st_convolution_amx;

typedef struct {
    int64_t first, count;
} st_index_span;

static inline st_index_span st_index_span_from(int64_t first, int64_t most, int64_t end) {
    return (st_index_span){first, st_cpu_min(most, end - first)};
}
