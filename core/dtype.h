/* The types in which a tensor's elements are stored. Each is a row of traits in dtype.c. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef enum {
    ST_F32,
    ST_I64,
    ST_BOOL, /* one byte, 0 or 1 */
    ST_U8,   /* only for what a device keeps to itself, such as max pooling's choices */
    ST_BF16, /* the upper half of a float32; only after "strategies/step/precision/mix.h" */
} st_dtype;

typedef struct {
    const char *name;
    int64_t bytes;
    st_dtype arithmetic; /* the type that its elements are computed in */
    double rounding;     /* the largest relative error of storing a float32 in it */
    double (*get)(const void *data, int64_t index);
    void (*set)(void *data, int64_t index, double value);
} st_dtype_info;

const st_dtype_info *st_dtype_describe(st_dtype dtype);

static inline int64_t st_dtype_bytes(st_dtype dtype) {
    return st_dtype_describe(dtype)->bytes;
}

static inline const char *st_dtype_name(st_dtype dtype) {
    return st_dtype_describe(dtype)->name;
}

static inline st_dtype st_dtype_arithmetic(st_dtype dtype) {
    return st_dtype_describe(dtype)->arithmetic;
}

static inline bool st_dtype_is_float(st_dtype dtype) {
    return st_dtype_arithmetic(dtype) == ST_F32;
}

/* Element `index` of a host array, converted. Storing rounds floats, and truncates and saturates
 * integers. */
static inline double st_element_get(st_dtype dtype, const void *data, int64_t index) {
    return st_dtype_describe(dtype)->get(data, index);
}

static inline void st_element_set(st_dtype dtype, void *data, int64_t index, double value) {
    st_dtype_describe(dtype)->set(data, index, value);
}

/* To the nearest, and ties to even. A NaN stays one, whichever of its bits are set. */
static inline uint16_t st_bf16_from_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return (uint16_t)((is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float st_bf16_to_float(uint16_t value) {
    uint32_t bits = (uint32_t)value << 16;
    float result;
    memcpy(&result, &bits, sizeof result);
    return result;
}
