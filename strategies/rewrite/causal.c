/* Looks at the masks' values, so it does not matter how a model spells them. */
#include "strategies/rewrite/causal.h"

#include "kernels/reference/evaluate.h"
#include "strategies/rewrite/match.h"

/* For a mask that is computed from constants. One that needs more counts as any other mask. */
#define MAX_BYTES (INT64_C(2) << 30)

typedef enum { UNKNOWN, CAUSAL, OTHER } verdict;

static bool is_causal_row(const float *row, int64_t query, int64_t length) {
    bool causal = true;
    for (int64_t key = 0; key < length; key++)
        causal &= key <= query ? row[key] == 0 : row[key] <= ST_NEGLIGIBLE_SCORE;
    return causal;
}

/* Row by row, as it may be large. A source frees what it holds once it has been read to the end. */
static bool is_causal_leaf(st_graph *graph, st_pool *pool, const st_tensor *mask) {
    st_error error;
    int64_t length = st_size(mask, -1);
    float *row = ST_NEW(pool, float, length);
    st_status status = row ? ST_OK : ST_NO_MEMORY;
    bool causal = true;
    for (int64_t i = 0; status == ST_OK && i < st_elements(mask) / length; i++) {
        status = st_tensor_read(mask, i * length, length, row, &error);
        causal &= is_causal_row(row, i % length, length);
    }
    if (status == ST_NO_MEMORY)
        st_graph_out_of_memory(graph);
    return status == ST_OK && causal;
}

static bool is_causal_result(st_graph *graph, const st_tensor *mask) {
    st_evaluator *evaluator;
    const void *elements = st_constant_elements(graph, mask, MAX_BYTES, &evaluator);
    bool causal = elements != NULL;
    int64_t length = st_size(mask, -1);
    for (int64_t i = 0; causal && i < st_elements(mask) / length; i++)
        causal = is_causal_row((const float *)elements + i * length, i % length, length);
    st_evaluator_destroy(evaluator);
    return causal;
}

static const st_tensor *without_repeats(const st_tensor *mask) {
    while ((st_made_by(mask, ST_OP_RESHAPE) || st_made_by(mask, ST_OP_EXPAND)) &&
           st_same_matrices(&mask->shape, &mask->producer->inputs[0]->shape))
        mask = mask->producer->inputs[0];
    return mask;
}

static bool has_square_mask(const st_node *node) {
    if (node->op != ST_OP_ATTENTION || !node->attributes.attention.masked)
        return false;
    int64_t length = st_size(node->inputs[0], 2);
    return st_size(node->inputs[1], 2) == length && st_size(node->inputs[3], 2) == length &&
           st_size(node->inputs[3], 3) == length;
}

st_status st_mark_causal(st_graph *graph, st_error *error) {
    st_pool scratch = {0};
    const bool *varies = st_find_dependents(&scratch, graph, ST_ALL_BUT_CONSTANTS);
    verdict *verdicts = ST_NEW(&scratch, verdict, graph->tensors.count);
    bool ok = varies && verdicts;
    for (int32_t n = 0; ok && n < graph->nodes.count; n++) {
        st_node *node = graph->nodes.items[n];
        if (!has_square_mask(node) || varies[node->inputs[3]->id])
            continue;
        const st_tensor *mask = without_repeats(node->inputs[3]);
        if (verdicts[mask->id] == UNKNOWN) {
            bool causal = mask->producer ? is_causal_result(graph, mask)
                                         : is_causal_leaf(graph, &scratch, mask);
            verdicts[mask->id] = causal ? CAUSAL : OTHER;
        }
        node->attributes.attention.causal = verdicts[mask->id] == CAUSAL;
    }
    st_pool_release(&scratch);
    return ok ? st_graph_status(graph, error) : ST_OUT_OF_MEMORY(error);
}
