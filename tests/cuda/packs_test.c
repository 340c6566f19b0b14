/* The kernels that move 128 bits at a time, and the samples that try them. */
#include "kernels/check/recipes.h"
#include "kernels/cuda/generated/sweep.h"
#include "kernels/cuda/gpu/arguments.h"
#include "tests/cuda/standin_device.h"
#include "tests/kernels/conformance.h"
#include "tests/support/folders.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* With sm_90's atomics, which have 128 bits. */
static st_device *create_new_gpu(void) {
    setenv("STANDIN_MAJOR", "10", 1);
    return create_standin_device();
}

TEST(packed_atomics_match_the_reference) {
    st_device *device = create_new_gpu();
    conformance_check(device, ST_OP_SCATTER_ADD, 12);
    st_device_destroy(device);
}

/* Twice if `both_orders`: with blocks and threads first to last, and then last to first. */
static void run_first_samples(st_device *device, st_op op, st_dtype narrow, bool both_orders) {
    for (uint64_t key = 0; key < 8; key++) {
        st_error error;
        unsigned char *arena, *again;
        st_sample s = {.key = key, .narrow = narrow};
        st_recipe_for(op)->draw(&s, op);
        ASSERT_OK(st_sample_run(&s, device, &arena, &error));
        if (both_orders) {
            setenv("STANDIN_ORDER", "early", 1);
            ASSERT_OK(st_sample_run(&s, device, &again, &error));
            unsetenv("STANDIN_ORDER");
            ck_assert_msg(memcmp(arena, again, s.arena.count) == 0, "%s, sample %d",
                          st_op_describe(op)->name, (int)key);
        }
        st_sample_release(&s);
    }
}

static const st_op summing[] = {ST_OP_REDUCE_SUM,      ST_OP_SOFTMAX,    ST_OP_LAYER_NORM,
                                ST_OP_LAYER_NORM_GRAD, ST_OP_BATCH_NORM, ST_OP_CROSS_ENTROPY};

TEST_EACH(sums_are_the_same_to_the_bit_in_any_order_of_threads, ST_COUNT(summing)) {
    st_device *device = create_new_gpu();
    run_first_samples(device, summing[iteration], ST_F32, true);
    st_device_destroy(device);
}

/* `doctor` tries a real GPU on no others. */
TEST(eight_samples_reach_every_width_of_every_kernel) {
    static const st_op ops[] = {
        ST_OP_REDUCE_SUM,         ST_OP_SCATTER_ADD,     ST_OP_SOFTMAX,       ST_OP_SOFTMAX_GRAD,
        ST_OP_LAYER_NORM,         ST_OP_LAYER_NORM_GRAD, ST_OP_BATCH_NORM,    ST_OP_CROSS_ENTROPY,
        ST_OP_CROSS_ENTROPY_GRAD, ST_OP_BATCH_NORM_GRAD, ST_OP_MAX_POOL_GRAD, ST_OP_AVERAGE_POOL,
        ST_OP_AVERAGE_POOL_GRAD};
#define NAMES(name) #name ".1", #name ".4", #name ".8",
    static const char *const names[] = {ST_GPU_PACKED_KERNELS(NAMES)};
    char folder[] = "/tmp/steptune-widths-XXXXXX", path[128];
    ck_assert(mkdtemp(folder));
    setenv("STANDIN_FOLDER", folder, 1);
    st_device *device = create_new_gpu();
    for (int i = 0; i < ST_COUNT(ops); i++) {
        run_first_samples(device, ops[i], ST_F32, false);
        run_first_samples(device, ops[i], ST_BF16, false);
    }
    st_device_destroy(device);
    const char *missed = NULL;
    for (int i = 0; i < ST_COUNT(names); i++) {
        snprintf(path, sizeof path, "%s/used.%s", folder, names[i]);
        missed = access(path, F_OK) == 0 ? missed : names[i];
    }
    test_remove_folder(folder);
    ck_assert_msg(!missed, "no sample ran %s", missed);
}

/* Copies from a view of float32 into dense bfloat16, as mixed precision makes them. */
static const struct {
    const char *what;
    st_shape shape;
    int64_t strides[4], start;
    int access_bytes; /* of the view */
    int64_t run;      /* how many elements of the output are written before the walk turns */
} views[] = {
    {"a slice of packed rows", {2, {5, 64}}, {192, 1}, 64, 16, 64},
    {"the second halves of heads", {3, {3, 4, 32}}, {256, 64, 1}, 32, 16, 32},
    {"a bias", {2, {5, 64}}, {0, 1}, 0, 16, 64},
    {"a misaligned slice", {2, {5, 64}}, {192, 1}, 2, 0, 64},
    {"rows an odd way apart", {2, {5, 64}}, {67, 1}, 0, 0, 64},
    {"a bias for odd rows", {2, {8, 131}}, {0, 1}, 0, 0, 131},
    {"images of three channels", {3, {2, 20, 3}}, {60, 1, 20}, 0, 0, 3},
    {"a transposed matrix", {2, {10, 96}}, {1, 10}, 0, 0, 32},
    {"transposed batches", {4, {2, 7, 3, 64}}, {1344, 1, 448, 7}, 0, 0, 32},
    {"a convolution's weights", {3, {4, 9, 64}}, {576, 1, 9}, 0, 0, 32},
};

TEST_EACH(a_copy_moves_packs_where_strides_allow_and_tiles_transposes, ST_COUNT(views)) {
    st_error error;
    st_sample s = {.order = ST_SAMPLE_TIDY};
    st_operand x = st_sample_input(&s, ST_F32, ST_SHAPE(2688), ST_LAYOUT_DENSE, -2, 2);
    x.shape = views[iteration].shape;
    x.offset += views[iteration].start * st_dtype_bytes(ST_F32);
    memcpy(x.strides, views[iteration].strides, sizeof views[iteration].strides);
    st_operand *y = st_sample_call(&s, ST_OP_COPY, (st_attributes){0}, &x, 1, NULL)->outputs;
    *y = st_sample_place(&s, ST_BF16, x.shape, ST_LAYOUT_DENSE);

    st_sweep sweep = st_sweep_over(y, 1, &x, 1);
    ck_assert_msg(sweep.access_bytes[0] == 16 &&
                      sweep.access_bytes[1] == views[iteration].access_bytes &&
                      sweep.walk.sizes[0] == views[iteration].run,
                  "%s", views[iteration].what);
    st_device *device = create_new_gpu();
    unsigned char *actual, *expected;
    ASSERT_OK(st_sample_run(&s, device, &actual, &error));
    ASSERT_OK(st_sample_expect(&s, &expected, &error));
    ck_assert_msg(memcmp(actual, expected, s.arena.count) == 0, "%s", views[iteration].what);
    st_device_destroy(device);
    st_sample_release(&s);
}
