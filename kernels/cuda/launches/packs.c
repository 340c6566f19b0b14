/* Widths, teams and splits. */
#include "kernels/cuda/launches/packs.h"

enum {
    LEAST_TEAM = 8, /* whose packs fill a line of the cache */
    WARP = 32,
    BLOCKS_PER_MULTIPROCESSOR = 4,
    LEAST_TURNS = 4, /* one batch of loads */
};

int st_cuda_width(st_dtype dtype, int64_t run) {
    int width = ST_GPU_PACK_BYTES / (int)st_dtype_bytes(dtype);
    return run % width == 0 ? width : 1;
}

bool st_cuda_are_aligned(const st_gpu_arguments *arguments, uint32_t operands) {
    for (int i = 0; i < ST_GPU_MAX_POINTERS; i++)
        if (operands >> i & 1 && (uintptr_t)arguments->data[i] % ST_GPU_PACK_BYTES != 0)
            return false;
    return true;
}

bool st_cuda_steps_by_packs(const st_gpu_walk *walk, int side, int first_axis, int width) {
    for (int axis = first_axis; axis < walk->rank; axis++)
        if (walk->strides[side][axis] % width != 0)
            return false;
    return true;
}

bool st_cuda_walks_in_packs(const st_gpu_walk *walk, int side, int width) {
    return walk->rank > 0 && walk->strides[side][0] == 1 && walk->sizes[0] % width == 0 &&
           st_cuda_steps_by_packs(walk, side, 1, width);
}

int st_cuda_team_along(const st_cuda *cuda, int64_t rows, int64_t packs, int per_thread) {
    int team = LEAST_TEAM;
    while (team < ST_GPU_THREADS && team < packs &&
           ((int64_t)team * per_thread < packs ||
            rows * team < (int64_t)cuda->multiprocessors * ST_GPU_THREADS))
        team *= 2;
    return team;
}

/* A narrow team leaves fewer partial sums, since more of a block's threads share a column. */
int st_cuda_team_across(int64_t packs, int width) {
    int team = LEAST_TEAM;
    while (team < packs && team < (width == 1 ? WARP : 2 * LEAST_TEAM))
        team *= 2;
    return team;
}

int st_cuda_splits(const st_cuda *cuda, int64_t blocks, int64_t turns) {
    int64_t wanted =
        (int64_t)BLOCKS_PER_MULTIPROCESSOR * cuda->multiprocessors / (blocks > 1 ? blocks : 1);
    return (int)st_cuda_clamp(turns / LEAST_TURNS, 1, wanted > 1 ? wanted : 1);
}
