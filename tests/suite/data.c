/* Data files, good and bad, and synthetic data. */
#include "suite/data/data.h"
#include "suite/load.h"
#include "tests/support/test.h"
#include "tests/support/values.h"

#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MLP "mlp:batch=2,inputs=3,classes=4"
#define GPT "gpt:layers=1,width=6,batch=2,seq=3,vocab=20"

typedef enum { FLOAT32, BIG_FLOAT64, INT64, BIG_INT16, UINT8, TEXT } storage;

/* Element i is i modulo `period`, if that is not 0; and `odd` at `odd_at`, if that is not 0. */
typedef struct {
    const char *path;
    storage type;
    int rank;
    hsize_t sizes[4];
    int period, odd_at;
    double odd;
} dataset;

static void write_dataset(hid_t file, const dataset *set) {
    hid_t types[] = {H5T_IEEE_F32LE, H5T_IEEE_F64BE, H5T_STD_I64LE,
                     H5T_STD_I16BE,  H5T_STD_U8LE,   H5T_C_S1};
    hid_t space = H5Screate_simple(set->rank, set->sizes, NULL), links = H5Pcreate(H5P_LINK_CREATE);
    H5Pset_create_intermediate_group(links, 1);
    hid_t created =
        H5Dcreate2(file, set->path, types[set->type], space, links, H5P_DEFAULT, H5P_DEFAULT);
    int count = (int)H5Sget_simple_extent_npoints(space);
    double *values = calloc((size_t)count + 1, sizeof *values);
    for (int i = 0; i < count; i++)
        values[i] = i && i == set->odd_at ? set->odd : set->period ? i % set->period : i;
    if (set->type != TEXT)
        ck_assert_int_ge(
            H5Dwrite(created, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values), 0);
    free(values);
    H5Dclose(created);
    H5Pclose(links);
    H5Sclose(space);
}

typedef struct {
    char path[64];
} file_name;

static file_name write_file(const dataset *sets, int count) {
    file_name name = {"/tmp/steptune-test-XXXXXX"};
    close(mkstemp(name.path));
    hid_t file = H5Fcreate(name.path, H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    for (int i = 0; i < count; i++)
        if (sets[i].path)
            write_dataset(file, &sets[i]);
    H5Fclose(file);
    return name;
}

/* Creates the workload and checks its data. */
static st_status load(st_workload_spec spec, const dataset *sets, int count, st_workload **workload,
                      st_error *error) {
    file_name name = write_file(sets, count);
    spec.data = name.path;
    st_status status = st_workload_create(&spec, workload, error);
    remove(name.path);
    if (status == ST_OK)
        status = st_workload_check_data(*workload, error);
    ck_assert(status == ST_OK || strstr(error->message, name.path));
    return status;
}

/* Leaves need not be the workload's own: role and name find them. */
static st_tensor input_leaf(st_dtype dtype) {
    return (st_tensor){.role = ST_ROLE_INPUT, .name = "input", .dtype = dtype};
}

static const st_tensor labels = {.role = ST_ROLE_TARGET, .dtype = ST_I64};

TEST_EACH(batches_follow_the_file_and_wrap_round_whatever_its_types, TEXT) {
    st_error error;
    st_workload *workload;
    dataset sets[] = {{"/inputs/input", iteration, 2, .sizes = {5, 3}},
                      {"/target", BIG_INT16, 1, {5}, .period = 4}};
    ASSERT_OK(load((st_workload_spec){.model = MLP}, sets, 2, &workload, &error));
    ck_assert_int_eq(workload->training.loss, ST_LOSS_CROSS_ENTROPY);
    ck_assert_int_eq(workload->warnings.count, 0);
    st_tensor input = input_leaf(ST_F32);
    for (int64_t batch = 0; batch < 7; batch++) {
        float features[6];
        int64_t targets[2];
        ASSERT_OK(
            st_workload_read(workload, &input, ST_FOR_TRAINING, batch, 0, 6, features, &error));
        ASSERT_OK(
            st_workload_read(workload, &labels, ST_FOR_TRAINING, batch, 0, 2, targets, &error));
        for (int i = 0; i < 6; i++)
            ck_assert_float_eq(features[i], (6 * batch + i) % 15);
        ck_assert_int_eq(targets[1], (2 * batch + 1) % 5 % 4);
    }
    st_workload_destroy(workload);
}

TEST(every_range_of_a_dataset_reads_in_row_major_order) {
    enum { TOTAL = 2 * 3 * 1 * 4 };
    st_error error;
    file_name name = write_file(&(dataset){"/x", INT64, 4, .sizes = {2, 3, 1, 4}}, 1);
    st_data_file *file;
    st_dataset opened;
    ASSERT_OK(st_data_file_open(name.path, &file, &error));
    remove(name.path);
    ASSERT_OK(st_dataset_open(file, "/x", &opened, &error));
    for (int first = 0; first < TOTAL; first++) {
        for (int count = 1; first + count <= TOTAL; count++) {
            int64_t values[TOTAL + 1] = {0};
            ASSERT_OK(st_dataset_read(&opened, ST_I64, first, count, values, &error));
            for (int i = 0; i <= count; i++)
                if (values[i] != (i < count ? first + i : 0))
                    ck_abort_msg("element %d of %d from %d is wrong", i, count, first);
        }
    }
    uint8_t flags[3];
    ASSERT_OK(st_dataset_read(&opened, ST_BOOL, 0, 3, flags, &error));
    ck_assert(flags[0] == 0 && flags[1] == 1 && flags[2] == 1);
    st_data_file_close(file);
}

TEST(a_float_target_means_mse_and_oddities_are_warned_of) {
    st_error error;
    st_workload *workload;
    dataset sets[] = {{"/inputs/input", FLOAT32, 2, .sizes = {1, 3}},
                      {"/inputs/spare", FLOAT32, 1, .sizes = {1}},
                      {"/target", FLOAT32, 2, .sizes = {1, 4}}};
    ASSERT_OK(load((st_workload_spec){.model = MLP}, sets, 3, &workload, &error));
    ck_assert_int_eq(workload->training.loss, ST_LOSS_MSE);
    ck_assert_int_eq(workload->warnings.count, 2);
    ck_assert_ptr_nonnull(strstr(workload->warnings.items[0], "fewer samples than a batch"));
    ck_assert_ptr_nonnull(strstr(workload->warnings.items[1], "/inputs/spare is ignored"));
    st_workload_destroy(workload);
}

#define INPUT(type, samples, ...)                                                                  \
    { "/inputs/input", type, 2, {samples, 3}, __VA_ARGS__ }
#define TARGET(type, samples, ...)                                                                 \
    { "/target", type, 1, {samples}, __VA_ARGS__ }
#define VALID .period = 4
#define NEXT_TOKENS                                                                                \
    { "/target", INT64, 2, {4, 3}, VALID }

static const struct {
    const char *model, *loss;
    dataset sets[2];
    const char *message;
} faults[] = {
    {MLP, NULL, {INPUT(FLOAT32, 4, VALID)}, "no dataset /target"},
    {MLP, NULL, {TARGET(INT64, 4, VALID)}, "/inputs holds nothing"},
    {MLP,
     NULL,
     {{"/inputs/x", FLOAT32, 2, {4, 3}, VALID}, TARGET(INT64, 4, VALID)},
     "input \"input\"; /inputs holds x"},
    {MLP,
     NULL,
     {{"/inputs/input/x", FLOAT32, 2, {4, 3}, VALID}, TARGET(INT64, 4, VALID)},
     "/inputs/input is not a dataset"},
    {MLP, NULL, {INPUT(TEXT, 4, VALID), TARGET(INT64, 4, VALID)}, "neither integers nor floats"},
    {MLP,
     NULL,
     {{"/inputs/input", FLOAT32, 2, {4, 5}, VALID}, TARGET(INT64, 4, VALID)},
     "has shape [4, 5], but the model takes [2, 3]"},
    {MLP, NULL, {INPUT(FLOAT32, 4, VALID), NEXT_TOKENS}, "cross_entropy takes [2]"},
    {MLP, NULL, {INPUT(FLOAT32, 4, VALID), TARGET(FLOAT32, 4, VALID)}, "mse takes [2, 4]"},
    {MLP, "cross_entropy", {INPUT(FLOAT32, 4, VALID), TARGET(FLOAT32, 4, VALID)}, "--loss mse"},
    {MLP, NULL, {INPUT(FLOAT32, 0, VALID), TARGET(INT64, 0, VALID)}, "no samples"},
    {MLP,
     NULL,
     {INPUT(FLOAT32, 4, VALID), TARGET(INT64, 2, VALID)},
     "has 4 samples, but /target has 2"},
    {MLP,
     NULL,
     {INPUT(UINT8, 300000, VALID), TARGET(UINT8, 300000, VALID, 299999, 4)},
     "/target: sample 299999 has the label 4"},
    {MLP, NULL, {INPUT(FLOAT32, 4, VALID), TARGET(INT64, 4, VALID, 2, -1)}, "the label -1"},
    {GPT, NULL, {INPUT(FLOAT32, 4, VALID), NEXT_TOKENS}, "holds floats"},
    {GPT,
     NULL,
     {INPUT(UINT8, 4, VALID, 10, 20), NEXT_TOKENS},
     "/inputs/input: sample 3 has the token 20"},
    {GPT, NULL, {INPUT(INT64, 4, VALID, 1, -100), NEXT_TOKENS}, "takes 0 to 19"},
};

TEST_EACH(a_bad_data_file_is_refused_with_the_place_and_the_cause, ST_COUNT(faults)) {
    st_error error;
    st_workload *workload = NULL;
    st_workload_spec spec = {.model = faults[iteration].model, .loss = faults[iteration].loss};
    ASSERT_FAILS(load(spec, faults[iteration].sets, 2, &workload, &error), ST_BAD_INPUT,
                 faults[iteration].message);
    st_workload_destroy(workload);
}

TEST(the_last_token_and_an_ignored_label_are_in_range) {
    st_error error;
    st_workload *workload;
    dataset sets[] = {INPUT(INT64, 4, VALID, 5, 19),
                      {"/target", INT64, 2, {4, 3}, VALID, 7, ST_IGNORED_TARGET}};
    ASSERT_OK(load((st_workload_spec){.model = GPT}, sets, 2, &workload, &error));
    st_workload_destroy(workload);
}

TEST(a_truncated_empty_or_missing_data_file_is_refused) {
    st_error error;
    st_workload *workload;
    file_name name = write_file((dataset[]){INPUT(FLOAT32, 4, VALID), TARGET(INT64, 4, VALID)}, 2);
    st_workload_spec spec = {.model = MLP, .data = name.path};
    ck_assert_int_eq(truncate(name.path, 1000), 0);
    ASSERT_FAILS(st_workload_create(&spec, &workload, &error), ST_BAD_INPUT, "truncated");
    ck_assert_int_eq(truncate(name.path, 0), 0);
    ASSERT_FAILS(st_workload_create(&spec, &workload, &error), ST_BAD_INPUT, "empty");
    remove(name.path);
    ASSERT_FAILS(st_workload_create(&spec, &workload, &error), ST_BAD_INPUT, "No such file");
}

TEST_EACH(synthetic_tokens_and_labels_cover_just_their_range, 2) {
    st_error error;
    st_workload *workload;
    ASSERT_OK(st_workload_create(&(st_workload_spec){.model = GPT}, &workload, &error));
    st_tensor leaf = iteration ? labels : input_leaf(ST_I64);
    uint64_t seen = 0;
    for (int64_t batch = 0; batch < 50; batch++) {
        int64_t values[6], part[2];
        ASSERT_OK(st_workload_read(workload, &leaf, ST_FOR_TRAINING, batch, 0, 6, values, &error));
        ASSERT_OK(st_workload_read(workload, &leaf, ST_FOR_TRAINING, batch, 3, 2, part, &error));
        ck_assert_mem_eq(part, values + 3, sizeof part);
        for (int i = 0; i < 6; i++)
            seen |= UINT64_C(1) << values[i];
    }
    ck_assert_uint_eq(seen, (1 << 20) - 1);
    st_workload_destroy(workload);
}

static void look_up(st_graph *graph, int64_t rows, st_tensor *indices) {
    st_gather(graph, test_wave(graph, 0, ST_SHAPE(rows, 2)), indices, 0);
}

TEST(each_column_stays_within_its_smallest_table_and_masks_are_ones) {
    st_error error;
    st_graph *graph = test_empty_graph();
    st_tensor *mask = st_graph_leaf(graph, ST_ROLE_INPUT, ST_I64, ST_SHAPE(2, 3), "mask");
    st_tensor *ids = st_graph_leaf(graph, ST_ROLE_INPUT, ST_I64, ST_SHAPE(2, 3), "ids");
    look_up(graph, 100,
            st_swap_axes(graph, st_cast(graph, st_cast(graph, ids, ST_F32), ST_I64), 0, 1));
    look_up(graph, 10, st_binary_scalar(graph, ST_OP_ADD, st_slice(graph, ids, 1, 1, 1, 1), 2));
    st_tensor *last = st_gather(graph, ids, st_scalar(graph, ST_I64, 2), 1);
    look_up(graph, 5, st_binary_scalar(graph, ST_OP_SUB, last, 1));
    look_up(graph, 2, st_cast(graph, st_binary_scalar(graph, ST_OP_LESS, mask, 1), ST_I64));

    const st_range **ranges;
    ASSERT_OK(st_find_index_ranges(&graph->pool, graph, &ranges, &error));
    st_range expected[] = {{0, 99}, {0, 7}, {1, 5}, {0, 99}, {0, 7}, {1, 5}};
    ck_assert_int_eq(memcmp(ranges[ids->id], expected, sizeof expected), 0);
    ck_assert_ptr_null(ranges[mask->id]);

    int64_t values[3];
    st_feed feed = {.role = ST_ROLE_INPUT, .name = "mask", .type = {ST_I64, mask->shape}};
    st_feed_synthesise(&feed, 0, 0, 0, 3, values);
    ck_assert(values[0] == 1 && values[1] == 1 && values[2] == 1);
    st_graph_destroy(graph);
}
