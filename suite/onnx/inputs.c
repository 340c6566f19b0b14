/* Adds the model's inputs, with the sizes that the user gives to their dynamic axes. */
#include "suite/onnx/importer.h"

#include "core/text/names.h"
#include "suite/onnx/expression.h"
#include "suite/onnx/format/weights.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int64_t size;    /* 0 until given */
    bool is_formula; /* of other names */
    bool is_wanted;  /* an input cannot do without it */
} axis_name;

typedef struct {
    st_pool *pool;
    st_texts names; /* of the dynamic axes and in their formulas, each once */
    st_map entries; /* name -> axis_name */
    bool out_of_memory;
} dynamic_axes;

static st_onnx_value *true_input(const st_onnx_importer *importer, const st_onnx_info *info) {
    st_onnx_value *value = st_map_get(&importer->scope.values, info->name);
    return value->initializer ? NULL : value;
}

static double note_name(void *context, const char *text, size_t length) {
    dynamic_axes *axes = context;
    if (st_map_find(&axes->entries, text, length))
        return NAN;
    const char *name = st_pool_text(axes->pool, text, length);
    axis_name *entry = ST_NEW(axes->pool, axis_name, 1);
    axes->out_of_memory |= !name || !entry ||
                           !st_map_put(axes->pool, &axes->entries, name, entry) ||
                           !ST_PUSH(axes->pool, &axes->names, name);
    return NAN;
}

static double given_size(void *context, const char *name, size_t length) {
    const axis_name *entry = st_map_find(&((dynamic_axes *)context)->entries, name, length);
    return entry && entry->size > 0 ? (double)entry->size : NAN;
}

static double want(void *context, const char *name, size_t length) {
    axis_name *entry = st_map_find(&((dynamic_axes *)context)->entries, name, length);
    entry->is_wanted = entry->size == 0;
    return NAN;
}

static bool note_axes(st_onnx_info *input, dynamic_axes *axes) {
    for (int32_t i = 0; i < input->axes.count; i++) {
        st_onnx_axis *axis = &input->axes.items[i];
        if (axis->size >= 0)
            continue;
        if (!axis->name[0])
            axis->name = st_pool_format(axes->pool, "%s.%d", input->name, i);
        if (!axis->name)
            return false;
        note_name(axes, axis->name, strlen(axis->name));
        double unused;
        bool is_formula = strpbrk(axis->name, "+-*/%(") &&
                          st_onnx_compute(axis->name, given_size, axes, &unused) &&
                          st_onnx_compute(axis->name, note_name, axes, &unused);
        if (axes->out_of_memory)
            return false;
        ((axis_name *)st_map_get(&axes->entries, axis->name))->is_formula = is_formula;
    }
    return true;
}

static st_status apply_dim(st_pool *pool, const char *dim, dynamic_axes *axes, st_error *error) {
    const char *equals = strrchr(dim, '=');
    char *end = NULL;
    int64_t size = equals && isdigit((unsigned char)equals[1]) ? strtoll(equals + 1, &end, 10) : 0;
    if (size < 1 || size > ST_MAX_ELEMENTS || *end || equals == dim)
        return ST_FAIL(error, ST_BAD_INPUT, "write NAME=N, with N from 1 to 2^40, as in batch=8");
    if (axes->names.count == 0)
        return ST_FAIL(error, ST_BAD_INPUT, "the model has no dynamic axis");
    const char *name = st_pool_text(pool, dim, equals - dim);
    if (!name)
        return ST_OUT_OF_MEMORY(error);
    axis_name *slot = st_map_get(&axes->entries, name);
    if (!slot) {
        int index;
        ST_TRY(st_names_parse(ST_NAMES(axes->names.items, axes->names.count), "dynamic axis", name,
                              &index, error));
        slot = st_map_get(&axes->entries, axes->names.items[index]);
    }
    if (slot->size != 0 && slot->size != size)
        return ST_FAIL(error, ST_BAD_INPUT, "that axis was already given another size");
    slot->size = size;
    return ST_OK;
}

/* NaN if the user has not given enough. A formula may also be given as a whole. */
static double size_of(const st_onnx_axis *axis, dynamic_axes *axes) {
    if (axis->size >= 0)
        return (double)axis->size;
    double size = NAN;
    if (((axis_name *)st_map_get(&axes->entries, axis->name))->is_formula)
        st_onnx_compute(axis->name, given_size, axes, &size);
    return isnan(size) ? given_size(axes, axis->name, strlen(axis->name)) : size;
}

static st_status check_given(const st_onnx_importer *importer, dynamic_axes *axes,
                             st_error *error) {
    const st_onnx_infos *inputs = &importer->model->graph.inputs;
    bool complete = true;
    for (int32_t i = 0; i < inputs->count; i++) {
        const st_onnx_info *input = &inputs->items[i];
        const st_onnx_value *value = true_input(importer, input);
        for (int32_t j = 0; value && value->needed && j < input->axes.count; j++) {
            const char *name = input->axes.items[j].name;
            double size = size_of(&input->axes.items[j], axes);
            if (!isnan(size))
                continue;
            if (complete)
                st_error_set(error, ST_BAD_INPUT,
                             "input \"%s\" has a dynamic axis \"%s\"; give its size, as in",
                             input->name, name);
            complete = false;
            axis_name *entry = st_map_get(&axes->entries, name);
            if (entry->is_formula &&
                strpbrk(name, "+*/%( ")) /* "batch-size" is likelier one name */
                st_onnx_compute(name, want, axes, &size);
            else
                entry->is_wanted = true;
        }
    }
    for (int32_t i = 0, listed = 0; i < axes->names.count && listed < 2 * ST_MAX_RANK; i++)
        if (((axis_name *)st_map_get(&axes->entries, axes->names.items[i]))->is_wanted) {
            st_error_set(error, ST_BAD_INPUT, "%s --dim %s=8", error->message,
                         axes->names.items[i]);
            listed++;
        }
    return complete ? ST_OK : ST_BAD_INPUT;
}

static st_status fix_size(const st_onnx_axis *axis, dynamic_axes *axes, int64_t *fixed,
                          st_error *error) {
    *fixed = axis->size;
    if (axis->size >= 0)
        return ST_OK;
    double size = size_of(axis, axes), given = given_size(axes, axis->name, strlen(axis->name));
    if (!(size >= 0 && size <= (double)ST_MAX_ELEMENTS && size == floor(size)))
        return ST_FAIL(error, ST_BAD_INPUT, "its axis \"%s\" comes to %g, which is no size",
                       axis->name, size);
    if (!isnan(given) && given != size)
        return ST_FAIL(error, ST_BAD_INPUT, "its axis \"%s\" comes to %.0f, but was given as %.0f",
                       axis->name, size, given);
    *fixed = (int64_t)size;
    return ST_OK;
}

static st_status add_input(st_graph *graph, const st_onnx_info *input, dynamic_axes *axes,
                           st_tensor **leaf, st_error *error) {
    if (input->type == 0 || !input->has_shape)
        return ST_FAIL(error, ST_BAD_INPUT, "it is not a tensor of known type and rank");
    int64_t sizes[ST_MAX_RANK] = {0};
    for (int32_t i = 0; i < input->axes.count && i < ST_MAX_RANK; i++)
        ST_TRY(fix_size(&input->axes.items[i], axes, &sizes[i], error));
    st_dtype dtype;
    st_shape shape;
    ST_TRY(st_onnx_dtype(input->type, &dtype, error));
    ST_TRY(st_onnx_shape(sizes, input->axes.count, &shape, error));
    *leaf = st_graph_leaf(graph, ST_ROLE_INPUT, dtype, shape, input->name);
    return st_graph_status(graph, error);
}

st_status st_onnx_add_inputs(st_onnx_importer *importer, const st_onnx_options *options,
                             st_error *error) {
    st_onnx_infos *inputs = &importer->model->graph.inputs;
    dynamic_axes axes = {.pool = importer->pool};
    for (int32_t i = 0; i < inputs->count; i++)
        if (true_input(importer, &inputs->items[i]) && !note_axes(&inputs->items[i], &axes))
            return ST_OUT_OF_MEMORY(error);
    for (int i = 0; i < options->dim_count; i++)
        if (apply_dim(importer->pool, options->dims[i], &axes, error) != ST_OK) {
            st_error_locate(error, "--dim %s", options->dims[i]);
            return error->status;
        }
    ST_TRY(check_given(importer, &axes, error));
    for (int32_t i = 0; i < inputs->count; i++) {
        const st_onnx_info *input = &inputs->items[i];
        st_onnx_value *value = true_input(importer, input);
        /* Plans for a first output are fingerprinted with all the inputs that have a size. */
        if (!value || (!value->needed && importer->scope.output != importer->scope.outputs[0]))
            continue;
        st_status status = add_input(importer->graph, input, &axes, &value->tensor, error);
        if (status == ST_NO_MEMORY || (status != ST_OK && value->needed)) {
            st_error_locate(error, "input \"%s\"", input->name);
            return error->status;
        }
    }
    return ST_OK;
}
