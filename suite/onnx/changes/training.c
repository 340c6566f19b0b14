/* PyTorch's dynamo exporter writes a model for inference, even one that was in training mode. It
 * leaves out where gradients stop, the dropout within attention, and batch norm's use of the batch.
 * The traces still tell of them, so they are put back. What the exporter's optimizer has removed
 * for good is a change. */
#include "suite/onnx/changes/changes.h"
#include "suite/onnx/changes/trace.h"

#include <string.h>

/* The positions of ATen's arguments. */
enum { PADDING_IDX = 2, SCALE_GRAD_BY_FREQ = 3, DROPOUT_P = 4, TRAINING = 5, MOMENTUM = 6 };

/* The files of steptune.torch.export say all this with their nodes, and have no signature. */
static bool needs_restoring(const st_onnx_importer *importer) {
    return importer->model->graph.signature != NULL;
}

static bool is_a(const st_onnx_step *step, const char *op_type) {
    return strcmp(step->node->op_type, op_type) == 0;
}

static bool is_attention_with_dropout(const st_onnx_step *step) {
    return st_trace_is_of(step->node->trace, "scaled_dot_product_attention") &&
           st_trace_number(step->node->trace, DROPOUT_P, 0) > 0;
}

static bool is_embedding(const st_onnx_step *step) {
    return is_a(step, "Gather") && st_trace_is_of(step->node->trace, "embedding");
}

static bool was_training_norm(const st_onnx_step *step) {
    const char *trace = step->node->trace;
    return is_a(step, "BatchNormalization") && step->node->inputs.count == 5 &&
           (st_trace_is_of(trace, "_native_batch_norm_legit_functional") ||
            st_trace_is_of(trace, "batch_norm")) &&
           st_trace_number(trace, TRAINING, 0) != 0;
}

/* Statistics that were merged with equal tensors would take those along when they are updated. */
static bool has_its_own_statistics(const st_onnx_step *step) {
    for (int input = 3; input <= 4; input++) {
        const st_onnx_value *statistic = step->inputs[input];
        if (!statistic || !statistic->initializer || statistic->reader_count != 1)
            return false;
    }
    return true;
}

void st_onnx_restore_training(st_onnx_importer *importer) {
    const st_onnx_steps *steps = &importer->scope.steps;
    if (!needs_restoring(importer))
        return;
    for (int32_t i = 0; i < steps->count; i++)
        for (int32_t j = 0; j < steps->items[i]->node->inputs.count; j++)
            if (steps->items[i]->inputs[j])
                steps->items[i]->inputs[j]->reader_count++;
    for (int32_t i = 0; i < steps->count; i++) {
        st_onnx_step *step = steps->items[i];
        const char *trace = step->node->trace;
        double padding_row = is_embedding(step) ? st_trace_number(trace, PADDING_IDX, -1) : -1;
        step->restored = (st_onnx_restored){
            .stops_gradient = is_a(step, "Identity") && st_trace_is_of(trace, "detach"),
            .has_padding_row = padding_row >= 0 && padding_row <= (double)ST_MAX_ELEMENTS,
            .padding_row = padding_row,
            .trains = (is_a(step, "Dropout") && is_attention_with_dropout(step)) ||
                      (was_training_norm(step) && has_its_own_statistics(step)),
            .momentum = st_trace_number(trace, MOMENTUM, 0.1),
        };
    }
}

/* All the nodes of one attention have the same trace. */
static bool find_lost_dropouts(const st_onnx_importer *importer, st_onnx_findings *found) {
    const st_onnx_steps *steps = &importer->scope.steps;
    st_map seen = {0};
    for (int pass = 0; pass < 2; pass++) {
        for (int32_t i = 0; i < steps->count; i++) {
            st_onnx_step *step = steps->items[i];
            bool counts = pass == 0 ? step->restored.trains
                                    : is_a(step, "Softmax") || is_a(step, "Attention");
            if (!counts || !is_attention_with_dropout(step) || st_map_get(&seen, step->node->trace))
                continue;
            if (!st_map_put(importer->pool, &seen, step->node->trace, step))
                return false;
            if (pass == 1)
                st_onnx_note_change(found, ST_CHANGE_LOST_DROPOUT, step->node->name);
        }
    }
    return true;
}

bool st_onnx_find_lost_training(const st_onnx_importer *importer, st_onnx_findings *found) {
    if (!needs_restoring(importer))
        return true;
    for (int32_t i = 0; i < importer->scope.steps.count; i++) {
        const st_onnx_step *step = importer->scope.steps.items[i];
        if (was_training_norm(step) && st_onnx_uses_running_statistics(importer, step))
            st_onnx_note_change(found, ST_CHANGE_FROZEN_NORM, step->node->name);
        if (is_embedding(step) && st_trace_number(step->node->trace, SCALE_GRAD_BY_FREQ, 0) != 0)
            st_onnx_note_change(found, ST_CHANGE_LOST_SCALING, step->node->name);
    }
    return find_lost_dropouts(importer, found);
}
