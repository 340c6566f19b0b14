/* Lists the untrained tensors whose reason only the file tells, and warns of frozen statistics. */
#include "suite/onnx/review.h"

#include "suite/onnx/format/weights.h"

#include <string.h>

bool st_onnx_uses_running_statistics(const st_onnx_importer *importer, const st_onnx_step *step) {
    const st_onnx_node *node = step->node;
    if (strcmp(node->op_type, "BatchNormalization") != 0 || node->inputs.count < 5 ||
        step->restored.trains || !step->inputs[3] || !step->inputs[3]->tensor ||
        step->inputs[3]->tensor->producer)
        return false;
    for (int32_t i = 0; i < node->attributes.count; i++)
        if (strcmp(node->attributes.items[i].name, "training_mode") == 0)
            return node->attributes.items[i].integer == 0;
    return importer->model->opset >= 14 || node->outputs.count == 1;
}

typedef struct {
    st_onnx_importer *importer;
    st_untrained_list *list;
    st_map listed;
} lister;

static bool add(lister *self, const char *name, st_type type, st_untrained_reason reason) {
    if (!name || st_map_get(&self->listed, name))
        return true;
    st_pool *pool = &self->importer->graph->pool;
    st_untrained row = {st_pool_text(pool, name, strlen(name)), type, reason};
    return row.name && st_map_put(self->importer->pool, &self->listed, name, self) &&
           ST_PUSH(pool, self->list, row);
}

static bool add_constant(lister *self, const st_tensor *leaf, st_untrained_reason reason) {
    return !leaf || leaf->role != ST_ROLE_CONSTANT ||
           add(self, leaf->name, (st_type){leaf->dtype, leaf->shape}, reason);
}

/* What the output does not use may be of any type and shape, and is then left out. */
static bool add_unused(lister *self, const st_onnx_tensor *stored) {
    st_type type;
    st_error ignored;
    return st_onnx_dtype(stored->type, &type.dtype, &ignored) != ST_OK ||
           st_onnx_shape(stored->dims.items, stored->dims.count, &type.shape, &ignored) != ST_OK ||
           add(self, stored->name, type, ST_UNTRAINED_UNUSED);
}

static bool list_untrained(lister *self) {
    const st_onnx_importer *importer = self->importer;
    bool ok = true;
    for (int32_t i = 0; ok && i < importer->scope.steps.count; i++) {
        const st_onnx_step *step = importer->scope.steps.items[i];
        if (st_onnx_uses_running_statistics(importer, step))
            ok = add_constant(self, step->inputs[3]->tensor, ST_UNTRAINED_STATISTIC) &&
                 add_constant(self, step->inputs[4]->tensor, ST_UNTRAINED_STATISTIC);
    }
    for (int32_t i = 0; ok && i < importer->model->graph.initializers.count; i++) {
        const st_onnx_tensor *stored = &importer->model->graph.initializers.items[i];
        const st_onnx_value *value = st_map_get(&importer->scope.values, stored->name);
        if (!value->tensor)
            ok = add_unused(self, stored);
        else if (value->notes && value->notes->kind && strcmp(value->notes->kind, "BUFFER") == 0)
            ok = add_constant(self, value->tensor, ST_UNTRAINED_BUFFER);
    }
    return ok;
}

/* Frozen statistics are a way to train, but the older exporter writes them unless told not to. */
static bool warn_of_frozen_statistics(const st_onnx_importer *importer, st_onnx_report *report) {
    const char *example = NULL;
    int count = 0;
    for (int32_t i = 0; i < importer->scope.steps.count; i++) {
        const st_onnx_step *step = importer->scope.steps.items[i];
        if (st_onnx_uses_running_statistics(importer, step) && count++ == 0)
            example = step->inputs[3]->name;
    }
    if (count == 0)
        return true;
    st_pool *pool = &importer->graph->pool;
    const char *others = count > 1 ? st_pool_format(pool, " and %d more", count - 1) : "";
    const char *warning = st_pool_format(
        pool,
        "batch norm is in inference mode (\"%.200s\"%s), so it neither uses the batch's statistics "
        "nor updates its own; if it should, call model.train() and " ST_ONNX_BATCH_NORM_RECIPE,
        example, others ? others : "");
    return others && warning && ST_PUSH(pool, &report->warnings, warning);
}

st_status st_onnx_review(st_onnx_importer *importer, st_onnx_report *report, st_error *error) {
    if (!list_untrained(&(lister){.importer = importer, .list = &report->untrained}) ||
        !warn_of_frozen_statistics(importer, report))
        return ST_OUT_OF_MEMORY(error);
    report->external_files = importer->external_files.items;
    report->external_file_count = importer->external_files.count;
    return st_onnx_report_changes(importer, report, error);
}
