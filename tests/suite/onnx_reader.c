/* The ONNX reader and importer, on PyTorch's exports in tests/cases and on damaged copies. */
#include "tests/support/test.h"

#include "core/random.h"
#include "suite/onnx/format/weights.h"
#include "suite/onnx/import.h"
#include "suite/onnx/importer.h"

#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define CASE(name) STEPTUNE_SOURCE_DIR "/tests/cases/" name "/model.onnx"

static const char *const dims[] = {"batch=3", "seq=10"};

static st_graph *import(const char *path, int dim_count) {
    st_graph *graph;
    st_onnx_report report;
    st_error error;
    ASSERT_OK(
        st_onnx_import(&(st_onnx_options){path, dims, dim_count, NULL}, &graph, &report, &error));
    ck_assert_int_eq(report.warnings.count, 0);
    return graph;
}

static int count_role(const st_graph *graph, st_role role) {
    int count = 0;
    for (int32_t i = 0; i < graph->tensors.count; i++)
        count += graph->tensors.items[i]->role == role;
    return count;
}

static const st_tensor *tensor_named(const st_graph *graph, const char *name) {
    for (int32_t i = 0; i < graph->tensors.count; i++)
        if (graph->tensors.items[i]->name && strcmp(graph->tensors.items[i]->name, name) == 0)
            return graph->tensors.items[i];
    ck_abort_msg("there is no tensor %s", name);
}

/* A file in memory, which needs no cleaning up. */
typedef struct {
    int descriptor;
    char path[32];
} scratch_file;

static scratch_file file_holding(const void *bytes, size_t length) {
    scratch_file file = {.descriptor = memfd_create("onnx", 0)};
    ck_assert_int_eq(write(file.descriptor, bytes, length), (ssize_t)length);
    snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.descriptor);
    return file;
}

TEST(onnx_weights_stay_in_their_file) {
    st_graph *graph = import(CASE("mlp"), 0);
    ck_assert_int_eq(count_role(graph, ST_ROLE_PARAMETER), 6);
    for (int32_t i = 0; i < graph->tensors.count; i++) {
        const st_tensor *tensor = graph->tensors.items[i];
        if (tensor->role == ST_ROLE_PARAMETER)
            ck_assert(tensor->source && !tensor->value);
    }
    st_graph_destroy(graph);
}

TEST(onnx_running_statistics_are_state_in_training_mode) {
    st_graph *graph = import(CASE("resnet-legacy"), 0);
    ck_assert_int_eq(tensor_named(graph, "1.weight")->role, ST_ROLE_PARAMETER);
    ck_assert_int_eq(tensor_named(graph, "1.running_mean")->role, ST_ROLE_STATE);
    ck_assert_int_eq(tensor_named(graph, "1.running_var")->role, ST_ROLE_STATE);
    st_graph_destroy(graph);
}

TEST(onnx_folded_parameters_keep_their_pytorch_names) {
    st_graph *graph = import(CASE("causal"), 0);
    ck_assert_int_eq(tensor_named(graph, "val_2")->role, ST_ROLE_PARAMETER);
    ck_assert_str_eq(tensor_named(graph, "val_2")->source_name, "qkv.weight");
    ck_assert_ptr_null(tensor_named(graph, "tokens.weight")->source_name);
    st_graph_destroy(graph);
}

TEST(onnx_dynamic_axes_take_the_given_sizes) {
    st_graph *graph = import(CASE("gpt2-dynamic-legacy"), 2);
    ck_assert_str_eq(st_format_shape(&tensor_named(graph, "input_ids")->shape).text, "[3, 10]");
    ck_assert_str_eq(st_format_shape(&graph->output->shape).text, "[3, 10, 61]");
    st_graph_destroy(graph);
}

TEST(onnx_module_paths_come_from_either_exporter) {
    static const struct {
        const char *name, *scopes, *module;
    } nodes[] = {
        {"/model/transformer/h.0/attn/MatMul", NULL, "model.transformer.h.0.attn"},
        {"/model/transformer/h.0/ln_1/Add", NULL, "model.transformer.h.0.ln_1"},
        {"/layer1/layer1.0/relu/Relu", NULL, "layer1.0.relu"},
        {"/layer1/layer1.0/relu_1/Relu", NULL, "layer1.0.relu"},
        {"/features/features.1/features.1.0/block/block.3/Add", NULL, "features.1.0.block.3"},
        {"/conv/Conv", NULL, "conv"},
        {"/conv_1/Conv", NULL, "conv_1"},
        {"/Add_3", NULL, ""},
        {"Conv_0", NULL, ""},
        {"node_linear", "['', 'blocks', 'blocks.0', 'blocks.0.up', 'linear']", "blocks.0.up"},
        {"node_add", "['', 'add']", ""},
        {"node_add", "[]", ""},
    };
    st_error error;
    st_pool pool = {0};
    st_onnx_model model = {0};
    ck_assert(ST_PUSH(&pool, &model.graph.initializers, (st_onnx_tensor){.name = "conv_1.weight"}));
    st_onnx_importer importer = {.pool = &pool, .model = &model};
    ASSERT_OK(st_graph_create(&importer.graph, &error));
    ASSERT_OK(st_onnx_note_modules(&importer, &error));
    for (int i = 0; i < ST_COUNT(nodes); i++) {
        st_onnx_node node = {.name = nodes[i].name, .scopes = nodes[i].scopes};
        ck_assert_str_eq(st_onnx_module(&importer, &node), nodes[i].module);
    }
    st_graph_destroy(importer.graph);
    st_pool_release(&pool);
}

TEST(onnx_names_are_made_printable) {
    static const char name[] = "a\x1b[2J\0\xff é€😀 \xc2\x9b \xed\xa0\x80 \xc0\xaf \xe2\x82";
    st_pool pool = {0};
    ck_assert_str_eq(st_onnx_printable(&pool, name, sizeof name - 1),
                     "a\\x1b[2J\\x00\\xff é€😀 \\xc2\\x9b \\xed\\xa0\\x80 \\xc0\\xaf \\xe2\\x82");
    st_pool_release(&pool);
}

static const struct {
    int64_t type;
    const char *bytes; /* of four elements */
    int length;
    double values[4];
} encodings[] = {
    {10, "\x00\x3c\x00\xc1\x01\x00\x00\xfc", 8, {1, -2.5, 0x1p-24, -INFINITY}}, /* float16 */
    {16, "\x80\x3f\x20\xc0\x00\x00\x80\x7f", 8, {1, -2.5, 0, INFINITY}},        /* bfloat16 */
    {3, "\x01\xff\x80\x7f", 4, {1, -1, -128, 127}},                             /* int8 */
    {2, "\x01\xff\x80\x7f", 4, {1, 255, 128, 127}},                             /* uint8 */
    {5, "\x01\x00\xff\xff\x00\x80\x00\x01", 8, {1, -1, -32768, 256}},           /* int16 */
    {9, "\x00\x01\x02\xff", 4, {0, 1, 1, 1}},                                   /* bool */
};

TEST_EACH(onnx_narrow_elements_are_widened, ST_COUNT(encodings)) {
    st_error error;
    st_graph *graph;
    st_tensor *leaf;
    scratch_file file = file_holding(encodings[iteration].bytes, encodings[iteration].length);
    st_onnx_tensor stored = {.type = encodings[iteration].type,
                             .dims = {(int64_t[]){4}, 1, 1},
                             .is_raw = true,
                             .raw = {0, encodings[iteration].length}};
    ASSERT_OK(st_graph_create(&graph, &error));
    ASSERT_OK(st_onnx_leaf(graph, file.path, &stored, ST_ROLE_PARAMETER, "w", &leaf, &error));
    for (int i = 0; i < 4; i++) {
        int64_t element;
        ASSERT_OK(st_tensor_read(leaf, i, 1, &element, &error));
        ck_assert(st_element_get(leaf->dtype, &element, 0) == encodings[iteration].values[i]);
    }
    st_graph_destroy(graph);
    close(file.descriptor);
}

/* Each element is a field of its own, as in an unpacked int64_data, and the file has two pieces. */
TEST(onnx_a_list_stays_in_its_file_and_is_read_from_anywhere) {
    enum { COUNT = 20000, FIRST_PIECE = 9001 };
    static unsigned char bytes[COUNT][2];
    for (int i = 0; i < COUNT; i++) {
        bytes[i][0] = 7 << 3;
        bytes[i][1] = (unsigned char)(i % 127);
    }
    scratch_file file = file_holding(bytes, sizeof bytes);
    int64_t cut = FIRST_PIECE * sizeof bytes[0];
    st_onnx_span pieces[] = {{0, cut}, {cut, (int64_t)sizeof bytes - cut}};
    st_onnx_tensor stored = {
        .type = 7, .dims = {(int64_t[]){COUNT}, 1, 1}, .pieces = {pieces, 2, 2}};
    st_error error;
    st_graph *graph;
    st_tensor *leaf;
    ASSERT_OK(st_graph_create(&graph, &error));
    ASSERT_OK(st_onnx_leaf(graph, file.path, &stored, ST_ROLE_CONSTANT, "w", &leaf, &error));
    ck_assert_ptr_null(leaf->value);
    static const int firsts[] = {COUNT - 3, 0, 4095, 4096, FIRST_PIECE - 2, FIRST_PIECE};
    for (int i = 0; i < ST_COUNT(firsts); i++) {
        int64_t elements[3];
        ASSERT_OK(st_tensor_read(leaf, firsts[i], 3, elements, &error));
        for (int j = 0; j < 3; j++)
            ck_assert_int_eq(elements[j], (firsts[i] + j) % 127);
    }
    ck_assert_int_eq(ftruncate(file.descriptor, cut), 0);
    ASSERT_FAILS(st_tensor_read(leaf, COUNT - 1, 1, &(int64_t){0}, &error), ST_BAD_INPUT,
                 "changed");
    st_graph_destroy(graph);
    close(file.descriptor);
}

static const char *const damaged_cases[] = {CASE("causal"), CASE("resnet-legacy"),
                                            CASE("gpt2-dynamic-legacy")};

static scratch_file copy_of_case(int index, size_t *length) {
    st_pool pool = {0};
    st_error error;
    st_onnx_file file;
    ASSERT_OK(st_onnx_file_open(&pool, damaged_cases[index], &file, &error));
    *length = file.whole.bytes;
    char *bytes = ST_NEW(&pool, char, file.whole.bytes);
    ck_assert(st_onnx_file_read(&file, file.whole, bytes));
    scratch_file copy = file_holding(bytes, *length);
    st_onnx_file_close(&file);
    st_pool_release(&pool);
    return copy;
}

TEST_EACH(onnx_truncated_files_are_refused, ST_COUNT(damaged_cases)) {
    size_t length;
    scratch_file file = copy_of_case(iteration, &length);
    for (size_t kept = length - 1; kept > 0; kept = kept * 7 / 8) {
        st_error error;
        st_graph *graph;
        st_onnx_report report;
        ck_assert_int_eq(ftruncate(file.descriptor, (off_t)kept), 0);
        ASSERT_FAILS(st_onnx_import(&(st_onnx_options){.path = file.path}, &graph, &report, &error),
                     ST_BAD_INPUT, "truncated");
    }
    close(file.descriptor);
}

TEST_EACH(onnx_changed_bytes_give_a_graph_or_bad_input, ST_COUNT(damaged_cases)) {
    enum { ROUNDS = 200, NODE_BYTES = 40000 }; /* the nodes come first, and the weights after */
    size_t length;
    scratch_file file = copy_of_case(iteration, &length);
    st_onnx_options options = {file.path, dims, iteration == 2 ? 2 : 0, NULL};
    int refused = 0;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        off_t place =
            (off_t)(st_random_key(1, round) % (length < NODE_BYTES ? length : NODE_BYTES));
        unsigned char before, after = (unsigned char)st_random_key(2, round);
        ck_assert_int_eq(pread(file.descriptor, &before, 1, place), 1);
        ck_assert_int_eq(pwrite(file.descriptor, &after, 1, place), 1);
        st_error error;
        st_graph *graph;
        st_onnx_report report;
        st_status status = st_onnx_import(&options, &graph, &report, &error);
        if (status == ST_OK)
            st_graph_destroy(graph);
        else
            ck_assert_msg(status == ST_BAD_INPUT &&
                              strstr(error.message, file.path) == error.message,
                          "%s", error.message);
        refused += status != ST_OK;
        ck_assert_int_eq(pwrite(file.descriptor, &before, 1, place), 1);
    }
    ck_assert(refused > 0 && refused < ROUNDS);
    close(file.descriptor);
}
