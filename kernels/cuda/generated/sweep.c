/* Choosing the width of packs, and tiling transposes. */
#include "kernels/cuda/generated/sweep.h"

#include "kernels/cuda/gpu/arguments.h"

#include <stdlib.h>

enum {
    LEAST_PER_THREAD = 4, /* elements, so that enough loads are under way */
    WIDEST = 8,
    TILE_BYTES = 64, /* two of the sectors in which memory is moved */
};

bool st_sweep_is_dense(const st_sweep *sweep, int operand) {
    const st_view *view = &sweep->views[operand];
    int64_t below = view->element_bytes;
    for (int axis = 0; axis < sweep->walk.rank; below *= sweep->walk.sizes[axis++])
        if (view->strides[axis] != below)
            return false;
    return true;
}

static int access_bytes(const st_sweep *sweep, int operand, int64_t offset) {
    const st_view *view = &sweep->views[operand];
    int bytes = sweep->width * view->element_bytes;
    bytes = bytes < ST_GPU_PACK_BYTES ? bytes : ST_GPU_PACK_BYTES;
    if (sweep->width == 1 || offset % bytes != 0)
        return 0;
    bool whole = !sweep->straddles && view->strides[0] == view->element_bytes;
    for (int axis = 1; axis < sweep->walk.rank; axis++)
        whole &= view->strides[axis] % bytes == 0;
    return whole || st_sweep_is_dense(sweep, operand) ? bytes : 0;
}

/* Outputs must be written in whole packs. An input need not be, since the cache gathers what a
 * thread reads piecemeal. */
static void choose_width(st_sweep *sweep, const st_operand *outputs, int output_count,
                         int operand_count) {
    sweep->width = LEAST_PER_THREAD;
    for (int i = 0; i < operand_count; i++)
        if (sweep->views[i].element_bytes * LEAST_PER_THREAD < ST_GPU_PACK_BYTES)
            sweep->width = WIDEST;
    for (; sweep->width > 1; sweep->width /= 2) {
        sweep->straddles = sweep->walk.sizes[0] % sweep->width != 0;
        bool suits = sweep->walk.elements % sweep->width == 0;
        for (int i = 0; i < output_count; i++)
            suits &= access_bytes(sweep, i, outputs[i].offset) > 0;
        if (suits)
            return;
    }
    sweep->straddles = false;
}

/* The axis along which some operand is contiguous though it is scattered along axis 0, or 0. */
static int transposed_axis(const st_sweep *sweep, int operand_count) {
    for (const st_view *view = sweep->views; view < sweep->views + operand_count; view++)
        for (int axis = 1; axis < sweep->walk.rank; axis++)
            if (view->strides[axis] == view->element_bytes &&
                llabs(view->strides[0]) > view->element_bytes)
                return axis;
    return 0;
}

/* Cuts axis 0 short, and puts the transposed axis next. A warp then covers a patch, of which it
 * both reads and writes whole sectors. */
static void tile_transposes(st_sweep *sweep, int operand_count) {
    st_walk *walk = &sweep->walk;
    int axis = transposed_axis(sweep, operand_count), rest = walk->rank;
    int64_t tile = TILE_BYTES / sweep->views[0].element_bytes;
    if (axis == 0)
        return;
    st_walk_swap_axes(walk, sweep->views, operand_count, 1, axis);
    if (rest == ST_MAX_RANK || walk->sizes[0] % tile != 0)
        return;
    walk->sizes[walk->rank++] = walk->sizes[0] / tile;
    walk->sizes[0] = tile;
    for (int i = 0; i < operand_count; i++)
        sweep->views[i].strides[rest] = sweep->views[i].strides[0] * tile;
    if (rest > 2)
        st_walk_swap_axes(walk, sweep->views, operand_count, 2, rest);
}

st_sweep st_sweep_over(const st_operand *outputs, int output_count, const st_operand *inputs,
                       int input_count) {
    st_sweep sweep = {.width = 1};
    int count = output_count + input_count;
    int64_t offsets[ST_SWEEP_MAX_OPERANDS];
    for (int i = 0; i < count; i++) {
        const st_operand *operand = i < output_count ? &outputs[i] : &inputs[i - output_count];
        sweep.views[i] = st_view_of(NULL, operand);
        offsets[i] = operand->offset;
    }
    sweep.walk = st_walk_over(&outputs->shape, st_axes(0, outputs->shape.rank), sweep.views, count);
    tile_transposes(&sweep, count);
    choose_width(&sweep, outputs, output_count, count);
    for (int i = 0; i < count; i++)
        sweep.access_bytes[i] = access_bytes(&sweep, i, offsets[i]);
    sweep.packs_per_thread = (int)st_divide_up(LEAST_PER_THREAD, sweep.width);
    sweep.blocks = st_divide_up(sweep.walk.elements / sweep.width,
                                (int64_t)sweep.packs_per_thread * ST_SWEEP_THREADS);
    return sweep;
}
