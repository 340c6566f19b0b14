/* Describes the sliding window of a pool or a convolution in the form that our own GPU kernels
 * take. */
#pragma once

#include "kernels/cuda/kernel.h"

/* `image` and `result` are a window's input and output, or their gradients. The kernels number
 * pixels and taps in 32 bits, so a window for which that will not do is refused. */
st_status st_cuda_window(const st_window *window, const st_shape *image, const st_shape *result,
                         st_gpu_window *converted, st_error *error);
