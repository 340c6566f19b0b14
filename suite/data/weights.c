/* --weights: parameters and running statistics from the file that --save-weights wrote. */
#include "suite/data/data.h"

#include <string.h>

typedef struct {
    st_source source;
    const char *file;
    st_dataset dataset;
} stored;

static st_status read_stored(const st_source *source, int64_t first, int64_t count, void *elements,
                             st_error *error) {
    const stored *self = (const stored *)source;
    st_status status = st_dataset_read(&self->dataset, ST_F32, first, count, elements, error);
    if (status != ST_OK)
        st_error_locate(error, "%s", self->file);
    return status;
}

static st_status take(st_workload *workload, const char *file, st_tensor *leaf, st_error *error) {
    stored *source = ST_NEW(&workload->pool, stored, 1);
    const char *path = st_pool_format(&workload->pool, "/" ST_WEIGHTS_GROUP "/%s", leaf->name);
    if (!source || !path)
        return ST_OUT_OF_MEMORY(error);
    *source = (stored){.source = {read_stored}, file};
    st_data_file *weights = workload->data->weights;
    bool is_there = st_data_file_has(weights, path);
    if (!is_there && leaf->role == ST_ROLE_CONSTANT)
        return ST_OK;
    if (!is_there)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "there is no dataset %s; the file must be from `run --save-weights` on this "
                       "model, without distillation",
                       path);
    ST_TRY(st_dataset_open(weights, path, &source->dataset, error));
    if (!st_shape_equal(&source->dataset.shape, &leaf->shape))
        return ST_FAIL(error, ST_BAD_INPUT, "%s has shape %s, but the model's has %s", path,
                       st_format_shape(&source->dataset.shape).text,
                       st_format_shape(&leaf->shape).text);
    leaf->value = NULL;
    leaf->source = &source->source;
    return ST_OK;
}

/* A constant may be a weight that no gradient reaches now, but that was trained then. */
static bool may_be_stored(const st_tensor *leaf) {
    return leaf->name && (st_is_weight(leaf) || leaf->role == ST_ROLE_STATE ||
                          (leaf->role == ST_ROLE_CONSTANT && leaf->dtype == ST_F32));
}

st_status st_workload_take_weights(st_workload *workload, const char *path, st_error *error) {
    const char *file = st_pool_text(&workload->pool, path, strlen(path));
    if (!file)
        return ST_OUT_OF_MEMORY(error);
    const st_graph *graph = workload->forward;
    st_status status = st_data_file_open(path, &workload->data->weights, error);
    for (int32_t t = 0; t < graph->tensors.count && status == ST_OK; t++)
        if (may_be_stored(graph->tensors.items[t]))
            status = take(workload, file, graph->tensors.items[t], error);
    if (status != ST_OK)
        st_error_locate(error, "%s", path);
    return status;
}
