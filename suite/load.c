/* Finds the model, readies it for training, and joins it to its data. */
#include "suite/load.h"

#include "core/base/map.h"
#include "core/rebuild.h"
#include "suite/data/data.h"
#include "suite/freeze.h"
#include "suite/models/models.h"
#include "suite/onnx/format/weights.h"
#include "suite/onnx/import.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static st_status parse_training(const st_workload_spec *spec, st_training *training,
                                st_error *error) {
    int loss = ST_LOSS_CROSS_ENTROPY, optimizer = ST_OPTIMIZER_ADAMW;
    if (spec->loss)
        ST_TRY(st_names_parse(ST_NAMES(st_loss_names, ST_LOSS_COUNT), "loss", spec->loss, &loss,
                              error));
    if (spec->optimizer)
        ST_TRY(st_names_parse(ST_NAMES(st_optimizer_names, ST_OPTIMIZER_COUNT), "optimizer",
                              spec->optimizer, &optimizer, error));
    if (!isfinite(spec->training.learning_rate) || spec->training.learning_rate < 0)
        return ST_FAIL(error, ST_BAD_INPUT, "the learning rate must be 0 or more, not %g",
                       spec->training.learning_rate);
    *training = spec->training;
    training->loss = (st_loss)loss;
    training->optimizer = (st_optimizer)optimizer;
    return ST_OK;
}

static st_status add_file(st_workload *workload, const char *path, const char *part,
                          const char *whole, st_error *error) {
    st_workload_file file = {path, st_pool_format(&workload->pool, "%s of %s", part, whole)};
    return file.what && ST_PUSH(&workload->pool, &workload->files, file) ? ST_OK
                                                                         : ST_OUT_OF_MEMORY(error);
}

static st_status add_shards(st_workload *workload, const st_data_file *file, const char *path,
                            st_error *error) {
    for (int32_t i = 0; path && i < st_data_file_shards(file)->count; i++) {
        const char *shard = st_data_file_shards(file)->items[i];
        if (strcmp(shard, path) != 0)
            ST_TRY(add_file(workload, shard, "a shard", path, error));
    }
    return ST_OK;
}

static st_status load_file(const st_workload_spec *spec, st_workload *workload,
                           st_onnx_doubts *doubts, st_error *error) {
    const char *slash = strrchr(spec->model, '/');
    const char *base = slash ? slash + 1 : spec->model, *dot = strrchr(base, '.');
    workload->name = st_pool_text(&workload->pool, base,
                                  dot && dot > base ? (size_t)(dot - base) : strlen(base));

    st_onnx_options options = {spec->model, spec->dims, spec->dim_count, spec->output};
    st_onnx_report report = {0};
    ST_TRY(st_onnx_import(&options, &workload->forward, &report, error));
    workload->untrained = report.untrained;
    for (int32_t i = 0; i < report.doubts.count; i++) { /* copied, since the graph is rebuilt */
        st_onnx_doubt doubt = report.doubts.items[i];
        doubt.name = st_pool_format(&workload->pool, "%s", doubt.name);
        if (!doubt.name || !ST_PUSH(&workload->pool, doubts, doubt))
            return ST_OUT_OF_MEMORY(error);
    }
    for (int32_t i = 0; i < report.warnings.count; i++)
        ST_TRY(st_workload_warn(workload, report.warnings.items[i], error));
    for (int32_t i = 0; i < report.changes.count; i++)
        ST_TRY(spec->as_exported ? st_workload_warn(workload, report.changes.items[i], error)
                                 : st_workload_object(workload, report.changes.items[i], error));
    if (report.changes.count > 0 && !spec->as_exported)
        ST_TRY(
            st_workload_object(workload, "to train the file as it is, give --as-exported", error));
    for (int32_t i = 0; i < report.external_file_count; i++)
        ST_TRY(add_file(workload, report.external_files[i], "external data", spec->model, error));
    return ST_OK;
}

static st_status load_built_in(const st_workload_spec *spec, const st_model *model,
                               st_workload *workload, st_error *error) {
    if (spec->output)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s: --model-output is for ONNX files; a built-in model has one output",
                       spec->model);
    const char *text = spec->model; /* to which each --dim adds an option */
    for (int i = 0; text && i < spec->dim_count; i++)
        text = st_pool_format(&workload->pool, "%s%c%s", text, strchr(text, ':') ? ',' : ':',
                              spec->dims[i]);
    if (!text)
        return ST_OUT_OF_MEMORY(error);
    workload->name = st_pool_text(&workload->pool, spec->model, strlen(spec->model));
    workload->is_built_in = true;
    return st_model_build(model, text, spec->seed, &workload->forward, error);
}

static st_status refuse_model(const char *text, int cause, st_error *error) {
    const char *nearest = st_model_nearest(text);
    char names[256];
    st_names_join(st_model_names(), names, sizeof names);
    st_error_set(error, ST_BAD_INPUT, "%s: %s, and it is none of the built-in models (%s)", text,
                 strerror(cause), names);
    if (nearest)
        st_error_set(error, ST_BAD_INPUT, "%s; did you mean \"%s\"?", error->message, nearest);
    return ST_BAD_INPUT;
}

/* A file wins over a built-in model of the same name, but a folder does not. */
static st_status load_model(const st_workload_spec *spec, st_workload *workload,
                            st_onnx_doubts *doubts, st_error *error) {
    struct stat about;
    int cause = stat(spec->model, &about) != 0 ? errno : S_ISDIR(about.st_mode) ? EISDIR : 0;
    const st_model *model = st_model_find(spec->model);
    if (cause != 0 && !model)
        return refuse_model(spec->model, cause, error);
    ST_TRY(cause == 0 ? load_file(spec, workload, doubts, error)
                      : load_built_in(spec, model, workload, error));
    return workload->name ? ST_OK : ST_OUT_OF_MEMORY(error);
}

/* Parameters that no gradient reaches become constants. */
static st_status settle_parameters(st_workload *workload, const st_workload_spec *spec,
                                   st_error *error) {
    const char *model = spec->model;
    st_graph *graph = workload->forward;
    if (graph->output->dtype != ST_F32)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s: the output is %s, but a loss needs floats; name the logits with "
                       "--model-output",
                       model, st_dtype_name(graph->output->dtype));
    bool *reached = ST_NEW(&workload->pool, bool, graph->tensors.count);
    if (!reached)
        return ST_OUT_OF_MEMORY(error);
    st_mark_reached(graph, reached);
    bool trains = false, frozen = false;
    for (int32_t id = 0; id < graph->tensors.count; id++) {
        st_tensor *tensor = graph->tensors.items[id];
        if (st_is_weight(tensor) && !reached[id])
            tensor->role = ST_ROLE_CONSTANT;
        trains |= tensor->role == ST_ROLE_PARAMETER;
        frozen |= tensor->role == ST_ROLE_FROZEN;
    }
    if (!trains && frozen && spec->freeze.count == 0)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s: the file marks every parameter as frozen; --freeze '!*' thaws them",
                       model);
    if (!trains && frozen)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s: --freeze leaves nothing to train; a further pattern that starts with "
                       "\"!\" thaws what it matches",
                       model);
    if (!trains)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s: there is nothing to train: no gradient of the output reaches a "
                       "parameter",
                       model);
    return ST_OK;
}

/* Of those that --freeze has not settled. */
static st_status raise_doubts(st_workload *workload, const st_workload_spec *spec,
                              const st_onnx_doubts *doubts, st_error *error) {
    st_pool *pool = &workload->pool;
    st_map by_name = {0};
    for (int32_t i = 0; i < doubts->count; i++)
        if (!st_map_put(pool, &by_name, doubts->items[i].name, &doubts->items[i]))
            return ST_OUT_OF_MEMORY(error);
    const char *example = NULL;
    int count = 0;
    for (int32_t id = 0; id < workload->forward->tensors.count; id++) {
        const st_tensor *leaf = workload->forward->tensors.items[id];
        const st_onnx_doubt *doubt =
            leaf->role == ST_ROLE_PARAMETER ? st_map_get(&by_name, leaf->name) : NULL;
        if (doubt && doubt->stops_training && !spec->as_exported)
            example = count++ == 0 ? leaf->name : example;
        else if (doubt)
            ST_TRY(st_workload_warn(
                workload,
                st_pool_format(pool,
                               "initializer \"%s\" %s is trained, but is not used as a weight, "
                               "bias, scale or table; if it is a buffer, such as a mask or an "
                               "input mean, name it with --freeze",
                               leaf->name, st_format_shape(&leaf->shape).text),
                error));
    }
    if (count == 0)
        return ST_OK;
    const char *others = count > 1 ? st_pool_format(pool, " and %d more", count - 1) : "";
    return st_workload_object(
        workload,
        !others
            ? NULL
            : st_pool_format(
                  pool,
                  "what looks like a buffer would be trained (\"%.200s\"%s), since this exporter "
                  "does not mark parameters; name the buffers with --freeze, or export with "
                  "steptune.torch.export; if they are parameters, give --as-exported",
                  example, others),
        error);
}

static st_status fill(const st_workload_spec *spec, st_workload *workload, st_error *error) {
    workload->seed = spec->seed;
    workload->recompute = spec->recompute;
    workload->swap = spec->swap;
    ST_TRY(parse_training(spec, &workload->training, error));
    st_onnx_doubts doubts = {0};
    ST_TRY(load_model(spec, workload, &doubts, error));
    if (spec->name && !(workload->name = st_pool_format(&workload->pool, "%s", spec->name)))
        return ST_OUT_OF_MEMORY(error);
    /* Once before unused leaves are dropped, and once more for the frozen ones. */
    ST_TRY(st_list_untrained(workload->forward, &workload->untrained, error));
    ST_TRY(st_replace(&workload->forward, NULL, NULL, error));
    ST_TRY(st_globs_check(&spec->recompute, workload->forward, "--recompute", error));
    ST_TRY(st_globs_check(&spec->swap, workload->forward, "--swap", error));
    ST_TRY(st_freeze(workload->forward, &spec->freeze, error));
    ST_TRY(settle_parameters(workload, spec, error));
    ST_TRY(raise_doubts(workload, spec, &doubts, error));
    ST_TRY(st_list_untrained(workload->forward, &workload->untrained, error));
    workload->output_shape = workload->forward->output->shape;
    ST_TRY(st_data_create(workload, spec, error));
    if (spec->weights)
        ST_TRY(st_workload_take_weights(workload, spec->weights, error));
    workload->fingerprint = st_graph_fingerprint(workload->forward);
    ST_TRY(add_shards(workload, workload->data->file, spec->data, error));
    ST_TRY(add_shards(workload, workload->data->weights, spec->weights, error));
    st_error absence;
    return st_onnx_check_present(workload->forward, &absence) == ST_OK
               ? ST_OK
               : st_workload_object(workload, absence.message, error);
}

st_status st_workload_create(const st_workload_spec *spec, st_workload **workload,
                             st_error *error) {
    st_workload *created = calloc(1, sizeof *created);
    if (!created)
        return ST_OUT_OF_MEMORY(error);
    st_status status = fill(spec, created, error);
    if (status == ST_OK)
        *workload = created;
    else
        st_workload_destroy(created);
    return status;
}

void st_workload_destroy(st_workload *workload) {
    if (!workload)
        return;
    if (workload->data) {
        st_data_file_close(workload->data->file);
        st_data_file_close(workload->data->weights);
    }
    if (workload->forward)
        st_graph_destroy(workload->forward);
    st_pool_release(&workload->pool);
    free(workload);
}
