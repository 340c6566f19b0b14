/* Words what an exporter has changed, each kind with the way to avoid it. */
#include "suite/onnx/changes/changes.h"

#include <string.h>

static const struct {
    const char *what, *effect;
} kinds[ST_CHANGE_COUNT] = {
    [ST_CHANGE_FOLDED_NORM] = {"batch norm was folded into convolutions or linear layers",
                               "the model trains without it"},
    [ST_CHANGE_UNTIED] = {"tied weights were untied", "the copies are trained apart"},
    [ST_CHANGE_MAYBE_UNTIED] = {"layers have equal weights, as when the exporter unties them",
                                "any tie between them is lost"},
    [ST_CHANGE_LOST] = {"parameters were merged with equal ones or folded away",
                        "they are not trained on their own"},
    [ST_CHANGE_MERGED_WITH_CONSTANT] = {"parameters were merged with equal buffers or constants",
                                        "they are no longer trained alone"},
    [ST_CHANGE_FOLDED] = {"parameters or buffers were folded into other tensors",
                          "those are trained in their place"},
    [ST_CHANGE_LOST_DETACH] = {"a detach was removed", "gradients flow where they should stop"},
    [ST_CHANGE_LOST_DROPOUT] = {"the dropout within attention was removed",
                                "the model trains without it"},
    [ST_CHANGE_LOST_SCALING] = {"an embedding's scale_grad_by_freq was left out",
                                "its gradient is not scaled"},
    [ST_CHANGE_FROZEN_NORM] = {"batch norm was in training mode, but is written in inference mode",
                               "it does not use the batch's statistics"},
};

void st_onnx_note_change(st_onnx_findings *found, st_onnx_change change, const char *name) {
    if (found->of[change].count++ == 0)
        found->of[change].example = name;
}

bool st_onnx_is_recurrent(const st_onnx_node *node) {
    return strcmp(node->op_type, "LSTM") == 0 || strcmp(node->op_type, "GRU") == 0 ||
           strcmp(node->op_type, "RNN") == 0;
}

static const char *recipe(const st_onnx_importer *importer, const st_onnx_findings *found) {
    bool has_batch_norm = found->of[ST_CHANGE_FOLDED_NORM].count > 0;
    for (int32_t i = 0; i < importer->scope.steps.count; i++)
        has_batch_norm |=
            strcmp(importer->scope.steps.items[i]->node->op_type, "BatchNormalization") == 0;
    return has_batch_norm ? ST_ONNX_BATCH_NORM_RECIPE
               " (for frozen statistics: dynamo=True, optimize=False)"
                          : ST_ONNX_RECIPE "dynamo=True, optimize=False";
}

st_status st_onnx_report_changes(st_onnx_importer *importer, st_onnx_report *report,
                                 st_error *error) {
    st_onnx_findings found = {0};
    if (!(importer->marks_parameters ? st_onnx_find_dynamo_changes
                                     : st_onnx_find_legacy_changes)(importer, &found) ||
        !st_onnx_find_lost_training(importer, &found))
        return ST_OUT_OF_MEMORY(error);
    st_pool *pool = &importer->graph->pool;
    for (int kind = 0; kind < ST_CHANGE_COUNT; kind++) {
        int count = found.of[kind].count;
        if (count == 0)
            continue;
        const char *others = count > 1 ? st_pool_format(pool, " and %d more", count - 1) : "";
        const char *change = st_pool_format(
            pool, "%s (\"%.200s\"%s), so %s; %s", kinds[kind].what, found.of[kind].example,
            others ? others : "", kinds[kind].effect,
            kind == ST_CHANGE_LOST_SCALING ? "tune it with --torch" : recipe(importer, &found));
        if (!others || !change || !ST_PUSH(pool, &report->changes, change))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}
