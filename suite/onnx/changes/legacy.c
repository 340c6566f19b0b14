/* What PyTorch's TorchScript exporter has folded or untied. It leaves no notes, but it names a
 * tensor that it computed from parameters or buffers after its reader, as in "onnx::Conv_26". Files
 * from anywhere else have no such names, and so no findings. */
#include "suite/onnx/changes/changes.h"

#include <string.h>

enum { SAMPLES = 12 };

static bool is_computed_tensor(const st_tensor *tensor) {
    return tensor->role == ST_ROLE_PARAMETER && strncmp(tensor->name, "onnx::", 6) == 0;
}

static bool is_computed(const st_onnx_value *value) {
    return value && value->tensor && is_computed_tensor(value->tensor);
}

static bool is_a(const st_onnx_step *step, const char *op_type) {
    return step && strcmp(step->node->op_type, op_type) == 0 &&
           st_onnx_is_default_domain(step->node->domain);
}

/* Whether the exporter computes this input even of an intact layer, by only rearranging. */
static bool is_rearranged(const st_onnx_step *step, int input) {
    const st_tensor *tensor = step->inputs[input]->tensor;
    if (is_a(step, "Identity") || is_a(step, "MatMul") || st_onnx_is_recurrent(step->node))
        return true;
    if (tensor->shape.rank > 1) /* a scale or bias that was given more axes */
        return st_onnx_is_vector(tensor) || st_elements(tensor) == 1;
    /* Attention cuts its packed weight and bias into those of three linear layers. */
    const st_onnx_step *product = is_a(step, "Add") ? step->inputs[1 - input]->producer : NULL;
    return is_a(product, "MatMul") && is_computed(product->inputs[1]);
}

static void find_folds(const st_onnx_importer *importer, st_onnx_findings *found) {
    for (int32_t i = 0; i < importer->scope.steps.count; i++) {
        const st_onnx_step *step = importer->scope.steps.items[i];
        if (!st_onnx_is_default_domain(step->node->domain))
            continue; /* a call, whose body's nodes follow */
        int count = step->node->inputs.count;
        if (is_a(step, "Conv") && count > 2 && is_computed(step->inputs[1]) &&
            is_computed(step->inputs[2])) {
            st_onnx_note_change(found, ST_CHANGE_FOLDED_NORM, step->inputs[1]->name);
            continue;
        }
        for (int input = 0; input < count; input++)
            if (is_computed(step->inputs[input]) && !is_rearranged(step, input))
                st_onnx_note_change(found, ST_CHANGE_FOLDED, step->inputs[input]->name);
    }
}

/* A few elements, which tell a matrix from others without reading it all. It has no padding. */
typedef struct {
    int64_t rows, columns;
    float elements[SAMPLES];
} fingerprint;

/* False if the elements are all alike, as those of unrelated tensors may be, or cannot be read. */
static bool take_fingerprint(const st_tensor *tensor, bool transposed, fingerprint *print) {
    if (st_elements(tensor) == 0)
        return false;
    int64_t width = st_size(tensor, -1), height = st_elements(tensor) / width;
    *print = transposed ? (fingerprint){width, height, {0}} : (fingerprint){height, width, {0}};
    bool varies = false;
    for (int i = 0; i < SAMPLES; i++) {
        int64_t row = print->rows * i / SAMPLES;
        int64_t column = print->columns * ((5 * i + 3) % SAMPLES) / SAMPLES;
        int64_t index = transposed ? column * width + row : row * width + column;
        st_error ignored;
        if (st_tensor_read(tensor, index, 1, &print->elements[i], &ignored) != ST_OK)
            return false;
        varies |= print->elements[i] != print->elements[0];
    }
    return varies;
}

static bool is_trained_matrix(const st_tensor *tensor) {
    return tensor->role == ST_ROLE_PARAMETER && tensor->shape.rank == 2;
}

/* A weight that one layer reads as it is, and another from a transposed copy. */
static bool find_transposed_copies(const st_onnx_importer *importer, st_onnx_findings *found) {
    const st_graph *graph = importer->graph;
    st_map copies = {0};
    fingerprint print;
    for (int32_t id = 0; id < graph->tensors.count; id++) {
        const st_tensor *leaf = graph->tensors.items[id];
        if (!is_trained_matrix(leaf) || !is_computed_tensor(leaf) ||
            !take_fingerprint(leaf, true, &print))
            continue;
        fingerprint *kept = st_pool_copy(importer->pool, &print, 1, sizeof print);
        if (!kept || !st_map_store(importer->pool, &copies, kept, sizeof print, kept))
            return false;
    }
    for (int32_t id = 0; copies.count > 0 && id < graph->tensors.count; id++) {
        const st_tensor *leaf = graph->tensors.items[id];
        if (is_trained_matrix(leaf) && !is_computed_tensor(leaf) &&
            take_fingerprint(leaf, false, &print) && st_map_find(&copies, &print, sizeof print))
            st_onnx_note_change(found, ST_CHANGE_UNTIED, leaf->name);
    }
    return true;
}

/* The calls of a module differ in what comes before the operator: "/fc/MatMul", "/fc_1/MatMul". */
static size_t call_length(const char *node_name) {
    const char *last = strrchr(node_name, '/');
    return last ? (size_t)(last - node_name) : 0;
}

/* One that equals an earlier tensor is no initializer, but an Identity of that. A lack of memory
 * sticks to the graph. */
static bool has_a_bias_of_its_own(const st_onnx_importer *importer, const char *module) {
    const char *name = st_pool_format(importer->pool, "%s.bias", module);
    if (!name)
        st_graph_out_of_memory(importer->graph);
    const st_onnx_value *bias = name ? st_map_get(&importer->scope.values, name) : NULL;
    return bias && bias->initializer;
}

static bool varies(const st_tensor *tensor) {
    fingerprint print;
    return tensor->shape.rank > 0 && take_fingerprint(tensor, false, &print);
}

/* Whether layers are deep copies of one another. Their parameters that were not computed show it:
 * each has a name of its own, which the second use of a tied one has not. */
static bool has_copied_layers(const st_onnx_importer *importer) {
    for (int32_t i = 0; i < importer->scope.steps.count; i++) {
        const st_onnx_step *step = importer->scope.steps.items[i];
        const st_onnx_value *copy = is_a(step, "Identity") ? step->outputs[0] : NULL;
        if (st_onnx_is_trained(copy) && !is_computed(copy) && varies(copy->tensor))
            return true;
    }
    return false;
}

/* As have "layers.0.fc" and "layers.1.fc", which is how stacks of deep copies are named. */
static bool have_same_place(const char *a, const char *b) {
    static const char digits[] = "0123456789";
    size_t same = 0;
    while (a[same] && a[same] == b[same])
        same++;
    const char *rest_of_a = a + same + strspn(a + same, digits);
    return rest_of_a[0] == '.' && strcmp(rest_of_a, b + same + strspn(b + same, digits)) == 0;
}

/* What it means that two nodes read equal tensors. They had one parameter, or two that merely start
 * out equal, as do zeros or the weights of a layer and its deep copy. Where the file does not tell,
 * a needless refusal is the lesser harm. */
static void judge_equal_copy(const st_onnx_importer *importer, const st_tensor *tensor,
                             const st_origin *a, const st_origin *b, bool layers_are_copied,
                             st_onnx_findings *found) {
    if (a->name[0] != '/' || b->name[0] != '/')
        return;
    size_t length = call_length(a->name);
    bool same_module = strcmp(a->module, b->module) == 0;
    bool same_call = length == call_length(b->name) && memcmp(a->name, b->name, length) == 0;
    if (!(same_module && !same_call) && !varies(tensor))
        return;
    if (same_module ||
        (has_a_bias_of_its_own(importer, a->module) && has_a_bias_of_its_own(importer, b->module)))
        st_onnx_note_change(found, ST_CHANGE_UNTIED, tensor->name);
    else if (!layers_are_copied && !have_same_place(a->module, b->module))
        st_onnx_note_change(found, ST_CHANGE_MAYBE_UNTIED, tensor->name);
}

/* The exporter computes a tensor anew for each use, and then keeps the equal ones as Identity nodes
 * of the first. Their leaves share one source. */
static bool find_equal_copies(const st_onnx_importer *importer, st_onnx_findings *found) {
    const st_graph *graph = importer->graph;
    st_pool *pool = importer->pool;
    bool *seen = ST_NEW(pool, bool, graph->tensors.count);
    bool layers_are_copied = has_copied_layers(importer);
    st_map first_readers = {0}; /* by source, and by source and module */
    for (int32_t n = 0; seen && n < graph->nodes.count; n++) {
        st_node *node = graph->nodes.items[n];
        for (int i = 0; i < node->input_count; i++) {
            const st_tensor *leaf = node->inputs[i];
            if (!is_computed_tensor(leaf) || seen[leaf->id])
                continue;
            seen[leaf->id] = true;
            const char *anywhere = st_pool_format(pool, "%p", (const void *)leaf->source);
            const char *here =
                anywhere ? st_pool_format(pool, "%s %s", anywhere, node->origin.module) : NULL;
            if (!here)
                return false;
            const st_origin *nearby = st_map_get(&first_readers, here);
            const st_origin *first = nearby ? nearby : st_map_get(&first_readers, anywhere);
            if (first)
                judge_equal_copy(importer, leaf, first, &node->origin, layers_are_copied, found);
            if ((!nearby && !st_map_put(pool, &first_readers, here, &node->origin)) ||
                (!first && !st_map_put(pool, &first_readers, anywhere, &node->origin)))
                return false;
        }
    }
    return seen && graph->error.status == ST_OK;
}

bool st_onnx_find_legacy_changes(st_onnx_importer *importer, st_onnx_findings *found) {
    find_folds(importer, found);
    return find_transposed_copies(importer, found) && find_equal_copies(importer, found);
}
