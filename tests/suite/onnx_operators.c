/* Runs ONNX's own operator tests, from the shared folder, through the importer and the reference
 * evaluator. Their inputs become initializers, since some of them decide shapes. The same models
 * then serve to check gradients. */
#include "tests/support/test.h"
#include "tests/support/values.h"

#include "suite/autodiff.h"
#include "suite/onnx/format/weights.h"
#include "suite/onnx/import.h"
#include "suite/onnx/importer.h"

#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#define NODE_TESTS STEPTUNE_SOURCE_DIR "/../shared/onnx-node-tests"

/* What is refused, and the words that say so. */
static const struct {
    const char *test, *cause;
} refusals[] = {
    /* It expects corners aligned with the unrounded size, where PyTorch and ONNX Runtime round. */
    {"test_resize_downsample_scales_linear_align_corners", "align_corners"},
};

/* Reads a tensor's own file, and describes it as external data of the model. */
static st_onnx_tensor read_sample(st_pool *pool, const char *folder, const char *kind, int index) {
    st_error error;
    st_onnx_file file;
    st_onnx_tensor tensor;
    const char *location = st_pool_format(pool, "test_data_set_0/%s_%d.pb", kind, index);
    ASSERT_OK(
        st_onnx_file_open(pool, st_pool_format(pool, "%s%s", folder, location), &file, &error));
    ASSERT_OK(st_onnx_read_tensor(pool, &file, file.whole, &tensor, &error));
    st_onnx_file_close(&file);
    ck_assert(tensor.is_raw);
    tensor.external = true;
    tensor.location = location;
    tensor.offset = st_pool_format(pool, "%lld", (long long)tensor.raw.offset);
    return tensor;
}

static st_status compare(st_graph *graph, const st_tensor *expected, st_error *error) {
    const st_tensor *output = graph->output;
    if (output->dtype != expected->dtype || !st_shape_equal(&output->shape, &expected->shape))
        return ST_FAIL(error, ST_FAILED, "wrong type or shape: %s %s", st_dtype_name(output->dtype),
                       st_format_shape(&output->shape).text);
    st_evaluator *evaluator;
    const void *got = NULL, *wanted = NULL;
    ST_TRY(st_evaluator_create(graph, INT64_C(1) << 28, &evaluator, error));
    st_status status = st_evaluate(evaluator, output, &got, error);
    if (status == ST_OK)
        status = st_evaluate(evaluator, expected, &wanted, error);
    for (int64_t i = 0; status == ST_OK && i < st_elements(output); i++) {
        double a = st_element_get(output->dtype, got, i),
               b = st_element_get(output->dtype, wanted, i);
        bool close = output->dtype == ST_F32 && isfinite(b) && fabs(a - b) <= 1e-6 + 1e-3 * fabs(b);
        if (a != b && !close && !(isnan(a) && isnan(b)))
            status = ST_FAIL(error, ST_FAILED, "element %lld is %g, not %g", (long long)i, a, b);
    }
    st_evaluator_destroy(evaluator);
    return status;
}

typedef struct {
    double value, rounding; /* the latter bounds the former's error */
} slope;

/* Of the loss, as one element of a parameter moves by `step`. */
static slope slope_of(st_graph *graph, st_evaluator *evaluator, const float *weights,
                      const float *before, const st_tensor *parameter, int64_t element,
                      float step) {
    st_error error;
    float *moved =
        st_pool_copy(&graph->pool, test_elements(graph, parameter), st_bytes(parameter), 1);
    double start = moved[element];
    moved[element] += step * fmaxf(1, fabsf(moved[element]) / 1000);
    double distance = moved[element] - start;
    const void *output;
    ASSERT_OK(st_evaluator_bind(evaluator, parameter, moved, &error));
    ASSERT_OK(st_evaluate(evaluator, graph->output, &output, &error));
    slope found = {0};
    for (int64_t i = 0; i < st_elements(graph->output); i++) {
        double after = ((const float *)output)[i];
        found.value += weights[i] * (after - before[i]) / distance;
        found.rounding += after == before[i] ? 0 : 4e-7 * fabs(weights[i] * after / distance);
    }
    return found;
}

/* At a kink the slopes on the two sides differ, and the gradient may be anywhere between. */
static st_status check_parameter(st_graph *graph, const float *weights, const float *output,
                                 const st_tensor *parameter, st_error *error) {
    const float *gradient = parameter->gradient ? test_elements(graph, parameter->gradient) : NULL;
    st_evaluator *evaluator;
    ST_TRY(st_evaluator_create(graph, INT64_MAX, &evaluator, error));
    st_status status = ST_OK;
    int64_t count = st_elements(parameter);
    for (int64_t i = 0; status == ST_OK && i < count; i += count / 3 + 1) {
        slope left = slope_of(graph, evaluator, weights, output, parameter, i, -1e-3F);
        slope right = slope_of(graph, evaluator, weights, output, parameter, i, 1e-3F);
        double found = gradient ? gradient[i] : 0;
        double slack = 2e-3 * (1 + fabs(found)) + left.rounding + right.rounding;
        if (isfinite(left.value + right.value) &&
            !(found >= fmin(left.value, right.value) - slack &&
              found <= fmax(left.value, right.value) + slack))
            status = ST_FAIL(error, ST_FAILED,
                             "element %lld of %s has the gradient %g, but the slopes %g and %g",
                             (long long)i, parameter->name, found, left.value, right.value);
    }
    st_evaluator_destroy(evaluator);
    return status;
}

static st_status check_gradients(st_graph *graph, st_error *error) {
    enum { MAX_ELEMENTS = 2048 }; /* the few larger ones would take most of the time */
    int32_t tensors = graph->tensors.count;
    bool *reached = ST_NEW(&graph->pool, bool, tensors), trains = false;
    st_mark_reached(graph, reached);
    for (int32_t id = 0; id < tensors; id++)
        trains |= reached[id] && graph->tensors.items[id]->role == ST_ROLE_PARAMETER;
    if (graph->output->dtype != ST_F32 || st_elements(graph->output) > MAX_ELEMENTS)
        return ST_OK;
    st_tensor *weights = test_wave(graph, 2, graph->output->shape);
    weights->role = ST_ROLE_CONSTANT;
    graph->loss =
        st_sum_to(graph, st_binary(graph, ST_OP_MUL, graph->output, weights), (st_shape){0});
    if (trains)
        ST_TRY(st_add_backward(graph, error));
    const float *output = test_elements(graph, graph->output);
    for (int32_t id = 0; id < tensors; id++)
        if (graph->tensors.items[id]->role == ST_ROLE_PARAMETER &&
            graph->tensors.items[id]->dtype == ST_F32)
            ST_TRY(check_parameter(graph, weights->value, output, graph->tensors.items[id], error));
    return ST_OK;
}

static st_status check_output(st_pool *pool, st_onnx_file *file, st_onnx_model *model,
                              const st_onnx_tensor *sample, st_error *error) {
    st_graph *graph;
    st_onnx_report report;
    st_tensor *expected;
    ST_TRY(st_onnx_convert(pool, file, model, &(st_onnx_options){0}, &graph, &report, error));
    st_status status =
        st_onnx_leaf(graph, file->path, sample, ST_ROLE_CONSTANT, NULL, &expected, error);
    if (status == ST_OK)
        status = compare(graph, expected, error);
    if (status == ST_OK && !model->graph.signature)
        status = check_gradients(graph, error);
    st_graph_destroy(graph);
    return status;
}

static st_status run_node_test(st_pool *pool, const char *folder, bool trained, st_error *error) {
    st_onnx_file file;
    st_onnx_model model;
    ST_TRY(st_onnx_file_open(pool, st_pool_format(pool, "%smodel.onnx", folder), &file, error));
    st_status status = st_onnx_read_model(pool, &file, &model, error);
    st_onnx_graph *graph = &model.graph;
    graph->signature = trained ? NULL : ""; /* every float is a parameter, or none */
    for (int i = 0; status == ST_OK && i < graph->inputs.count; i++) {
        st_onnx_tensor sample = read_sample(pool, folder, "input", i);
        sample.name = graph->inputs.items[i].name;
        ck_assert(ST_PUSH(pool, &graph->initializers, sample));
    }
    for (int i = 0; status == ST_OK && i < graph->outputs.count; i++) {
        st_onnx_tensor sample = read_sample(pool, folder, "output", i);
        graph->outputs.items[0] = graph->outputs.items[i];
        status = check_output(pool, &file, &model, &sample, error);
    }
    st_onnx_file_close(&file);
    return status;
}

static const char *expected_refusal(const char *folder) {
    const char *name = folder + strlen(NODE_TESTS "/");
    for (int i = 0; i < ST_COUNT(refusals); i++)
        if (strncmp(name, refusals[i].test, strlen(refusals[i].test)) == 0)
            return refusals[i].cause;
    return NULL;
}

/* First with constant operands, and then with trained ones and their gradients. */
TEST_EACH(onnx_operators_are_right_or_refused_by_name, 2) {
    if (access(NODE_TESTS, R_OK) != 0) {
        puts("skipped: ONNX's operator tests are not in ../shared");
        return;
    }
    glob_t folders;
    ck_assert_int_eq(glob(NODE_TESTS "/test_*/", 0, NULL, &folders), 0);
    int faults = 0;
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        const char *folder = folders.gl_pathv[i], *cause = expected_refusal(folder);
        st_pool pool = {0};
        st_error error = {.message = "passed"};
        st_status status = run_node_test(&pool, folder, iteration == 1, &error);
        if (cause ? status != ST_BAD_INPUT || !strstr(error.message, cause) : status != ST_OK) {
            fprintf(stderr, "%s: %s\n", folder + strlen(NODE_TESTS "/"), error.message);
            faults++;
        }
        st_pool_release(&pool);
    }
    globfree(&folders);
    ck_assert_int_eq(faults, 0);
}
