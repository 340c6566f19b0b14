/* Put before a .cu source, this makes it C++ whose kernels shim.cpp can run on the CPU. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>
#include <vector_types.h> /* dim3; it also makes __global__ and __device__ harmless */

#undef __shared__
#undef __launch_bounds__
#define __launch_bounds__(...)
#define __shared__ static /* one block runs at a time */

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
uint64_t shim_shuffle(uint64_t bits, unsigned mask, int lane_mask);

/* A GPU faults on a misaligned access, so the kernels' promises of alignment are checked. */
void *shim_aligned(void *address, size_t bytes);
#define __builtin_assume_aligned shim_aligned

/* These are approximate on a GPU. The first has the same loss in its product. */
#define __expf(x) exp2f(1.442695041F * (x))
#define __fdividef(x, y) ((float)(x) / (y))
#define rsqrtf(x) (1 / sqrtf(x))

inline uint32_t __umulhi(uint32_t x, uint32_t y) {
    return (uint32_t)((uint64_t)x * y >> 32);
}

inline uint64_t __umul64hi(uint64_t x, uint64_t y) {
    return (uint64_t)((__uint128_t)x * y >> 64);
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
    uint64_t bits = 0;
    static_assert(sizeof value <= sizeof bits);
    memcpy(&bits, &value, sizeof value);
    bits = shim_shuffle(bits, mask, lane_mask);
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T> T atomicAdd(T *sum, T value) {
    T old = *sum;
    *sum += value;
    return old;
}

inline float __uint_as_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

inline uint32_t __float_as_uint(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
