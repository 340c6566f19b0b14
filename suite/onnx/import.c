/* Runs the steps of an import, and owns what they share. */
#include "suite/onnx/import.h"

#include "core/text/names.h"
#include "suite/onnx/importer.h"
#include "suite/onnx/review.h"

#include <inttypes.h>
#include <string.h>

/* Where an older operator differs from its present form, its lowering asks for the opset, or it has
 * an attribute that is refused. A newer one may differ in any way, so compare the operators'
 * definitions before raising this. */
enum { NEWEST_OPSET = 29 };

/* For the values that decide shapes, which are a few numbers each. */
#define EVALUATION_LIMIT_BYTES (INT64_C(256) << 20)

st_status st_onnx_check_opset(int64_t opset, st_error *error) {
    if (opset < 1 || opset > NEWEST_OPSET)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "opset %" PRId64 " is not supported; export with one up to %d, or convert "
                       "the model with onnx.version_converter",
                       opset, NEWEST_OPSET);
    return ST_OK;
}

static st_status choose_output(st_onnx_importer *importer, const char *name, int *index,
                               st_error *error) {
    const st_onnx_infos *outputs = &importer->model->graph.outputs;
    if (outputs->count == 0)
        return ST_FAIL(error, ST_BAD_INPUT, "the model has no output");
    if (!name)
        return ST_OK;
    const char **names = ST_NEW(importer->pool, const char *, outputs->count);
    if (!names)
        return ST_OUT_OF_MEMORY(error);
    for (*index = 0; *index < outputs->count; ++*index) {
        names[*index] = outputs->items[*index].name;
        if (strcmp(names[*index], name) == 0)
            return ST_OK;
    }
    return st_names_parse(ST_NAMES(names, outputs->count), "model output", name, index, error);
}

/* Tools write 0, or no axes at all, for what they do not know. With dynamic axes, exporters may
 * declare the sizes of the sample that they traced, so a difference is then only a warning. */
static st_status check_output(st_graph *graph, const st_onnx_info *declared,
                              const st_onnx_options *options, st_onnx_report *report,
                              st_error *error) {
    const st_shape *shape = &graph->output->shape;
    const char *difference = "";
    if (declared->axes.count > 0 && declared->axes.count != shape->rank)
        difference = st_pool_format(&graph->pool, "rank %d", declared->axes.count);
    for (int i = 0; difference && !difference[0] && i < declared->axes.count; i++)
        if (declared->axes.items[i].size > 0 && declared->axes.items[i].size != shape->sizes[i])
            difference = st_pool_format(&graph->pool, "size %" PRId64 " on axis %d",
                                        declared->axes.items[i].size, i);
    if (!difference)
        return ST_OUT_OF_MEMORY(error);
    if (!difference[0])
        return ST_OK;
    const char *message = st_pool_format(
        &graph->pool, "shapes disagree: output \"%s\" comes to %s, but is declared with %s",
        declared->name, st_format_shape(shape).text, difference);
    if (message && options->dim_count == 0)
        return ST_FAIL(error, ST_BAD_INPUT, "%s", message);
    if (message)
        message = st_pool_format(&graph->pool,
                                 "%s. steptune goes by the first; if that is not what the model "
                                 "gives, check --dim, or export it with these sizes",
                                 message);
    return message && ST_PUSH(&graph->pool, &report->warnings, message) ? ST_OK
                                                                        : ST_OUT_OF_MEMORY(error);
}

static st_status build(st_onnx_importer *importer, const st_onnx_options *options,
                       st_onnx_report *report, st_error *error) {
    st_graph *graph = importer->graph;
    st_onnx_scope *scope = &importer->scope;
    importer->path = st_pool_format(&graph->pool, "%s", importer->file->path);
    if (!importer->path)
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(st_evaluator_create(graph, EVALUATION_LIMIT_BYTES, &importer->evaluator, error));
    ST_TRY(st_onnx_link(importer, &importer->model->graph, scope, error));
    int output = 0;
    ST_TRY(choose_output(importer, options->output, &output, error));
    scope->output = scope->outputs[output];
    scope->output->needed = true;
    st_onnx_prune(&scope->steps);
    ST_TRY(st_onnx_note_functions(importer, error));
    ST_TRY(st_onnx_check_operators(importer, &scope->steps, error));
    ST_TRY(st_onnx_add_inputs(importer, options, error));
    ST_TRY(st_onnx_add_initializers(importer, error));
    ST_TRY(st_onnx_note_modules(importer, error));
    st_onnx_restore_training(importer);
    for (int32_t i = 0; i < scope->steps.count; i++)
        ST_TRY(st_onnx_lower(importer, scope->steps.items[i], error));
    scope->steps = importer->lowered;
    graph->origin = (st_origin){ST_FORWARD, "", ""};
    graph->output = scope->output->tensor;
    if (!graph->output)
        return ST_FAIL(error, ST_BAD_INPUT, "output \"%s\" is not a tensor", scope->output->name);
    ST_TRY(check_output(graph, &scope->graph->outputs.items[output], options, report, error));
    ST_TRY(st_onnx_check_decisions(importer, error));
    ST_TRY(st_onnx_review(importer, report, error));
    st_onnx_freeze_marked(importer);
    return st_onnx_list_doubts(importer, report, error);
}

st_status st_onnx_convert(st_pool *pool, st_onnx_file *file, st_onnx_model *model,
                          const st_onnx_options *options, st_graph **graph, st_onnx_report *report,
                          st_error *error) {
    ST_TRY(st_onnx_check_opset(model->opset, error));
    st_onnx_importer importer = {.pool = pool, .file = file, .model = model};
    importer.frame =
        (st_onnx_frame){.opset = model->opset, .name = "", .module = "", .own_module = ""};
    st_onnx_report found = {0};
    ST_TRY(st_graph_create(&importer.graph, error));
    st_status status = build(&importer, options, &found, error);
    if (importer.evaluator)
        st_evaluator_destroy(importer.evaluator);
    if (status != ST_OK) {
        st_graph_destroy(importer.graph);
        return status;
    }
    *graph = importer.graph;
    *report = found;
    return ST_OK;
}

st_status st_onnx_import(const st_onnx_options *options, st_graph **graph, st_onnx_report *report,
                         st_error *error) {
    st_pool pool = {0};
    st_onnx_file file;
    st_status status = st_onnx_file_open(&pool, options->path, &file, error);
    if (status == ST_OK) {
        st_onnx_model model;
        status = st_onnx_read_model(&pool, &file, &model, error);
        if (status == ST_OK)
            status = st_onnx_convert(&pool, &file, &model, options, graph, report, error);
        else if (status == ST_BAD_INPUT)
            st_onnx_name_other_format(&file, error);
        st_onnx_file_close(&file);
    }
    st_pool_release(&pool);
    if (status != ST_OK)
        st_error_locate(error, "%s", options->path);
    return status;
}
