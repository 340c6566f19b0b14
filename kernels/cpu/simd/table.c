/* The table through which this build of the folder is reached. */
#include "kernels/cpu/simd/vector.h"

#define TABLE(name_, bf16_products_)                                                               \
    {                                                                                              \
        .name = (name_), .tiles = &IN_THIS_SET(st_simd_tiles), .copy = IN_THIS_SET(st_simd_copy),  \
        .rows = &IN_THIS_SET(st_simd_rows), .columns = &IN_THIS_SET(st_simd_columns),              \
        .channels = &IN_THIS_SET(st_simd_channels), .depthwise = &IN_THIS_SET(st_simd_depthwise),  \
        .streams = &IN_THIS_SET(st_simd_streams), .products = &IN_THIS_SET(st_simd_products),      \
        .bf16_products = &(bf16_products_), .winograd = &IN_THIS_SET(st_simd_winograd),            \
        .scores = &IN_THIS_SET(st_simd_scores),                                                    \
    }

const st_simd IN_THIS_SET(st_simd) = TABLE(SET_NAME, IN_THIS_SET(st_simd_products));

#if LANES == 16
extern const st_simd_products st_simd_products_of_pairs;
const st_simd st_simd_avx512_bf16 = TABLE(SET_NAME " with bf16", st_simd_products_of_pairs);
#endif
