/* Between an image and a band of its windows, in which the pixels under each window are a row:
 * [window][tap][channel]. */
#pragma once

#include "kernels/cpu/convolution/convolution.h"

typedef struct {
    int64_t input, output, size, stride, dilation, before;
} st_window_axis;

typedef struct {
    const st_simd *simd;
    st_window_axis down, across;
    st_block x;       /* a row for each pixel of all the images */
    int64_t channels; /* the first so many of x's columns are moved */
    float *band;
    int64_t row_floats;
    bool folds; /* adds the band to x, which is then float32, instead of filling it from x */
} st_unfolding;

/* Windows are numbered through all the images. */
void st_unfolding_run(const st_unfolding *self, st_index_span windows);
