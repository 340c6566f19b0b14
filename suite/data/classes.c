/* Chooses the loss, and for cross-entropy the output's axis of classes. That axis is then moved to
 * the end, where the loss, distillation and the rewrites expect it. */
#include "core/build.h"
#include "core/text/units.h"
#include "suite/data/data.h"
#include "suite/data/features.h"

enum { NO_CLASSES = -1 };

static st_shape without_axis(const st_shape *shape, int left_out) {
    st_shape rest = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (axis != left_out)
            rest.sizes[rest.rank++] = shape->sizes[axis];
    return rest;
}

/* The axes after the samples' that could hold classes, for these labels if there are any. */
static unsigned possible_axes(const st_shape *output, const st_dataset *labels) {
    unsigned axes = 0;
    for (int axis = 1; axis < output->rank; axis++) {
        st_shape rest = without_axis(output, axis);
        if (labels ? st_target_fits(&labels->shape, &rest) : output->sizes[axis] > 1)
            axes |= 1U << axis;
    }
    return axes;
}

static int last_of(unsigned axes) {
    return 31 - __builtin_clz(axes);
}

static st_status doubt(st_workload *workload, const st_dataset *labels, st_error *error) {
    const char *text = st_pool_format(
        &workload->pool,
        "neither the graph nor %s tells which axis of the output %s holds the classes; give "
        "--class-axis 1 for [batch, classes, ...], --class-axis -1 if they come last, or --loss "
        "mse if there are none",
        labels ? "the target's shape" : "any --data",
        st_format_shape(&workload->output_shape).text);
    return st_workload_object(workload, text, error);
}

static st_status find_axis(st_workload *workload, const st_dataset *labels, int *axis,
                           st_error *error) {
    const st_shape *output = &workload->output_shape;
    *axis = output->rank - 1;
    if (output->rank == 0)
        return ST_OK;
    st_features features;
    ST_TRY(st_find_features(workload->forward, &features, error));
    if (output->rank == 1) { /* a value for each sample, or the classes of a single one */
        if (features.single || (!features.axes && output->sizes[0] == workload->batch))
            *axis = NO_CLASSES;
        bool is_clear = *axis == NO_CLASSES || features.axes || !features.has_layers;
        return is_clear ? ST_OK : doubt(workload, labels, error);
    }
    unsigned fitting = labels ? possible_axes(output, labels) : 0;
    unsigned axes = fitting ? fitting : possible_axes(output, NULL);
    bool is_grey_image = !features.axes && output->rank >= 4 && output->sizes[1] == 1;
    if (!axes || (!fitting && (features.single || is_grey_image))) {
        *axis = NO_CLASSES;
        return ST_OK;
    }
    axes = axes & features.axes ? axes & features.axes : axes;
    *axis = last_of(axes);
    /* Labels that fit no axis get an error of their own. */
    bool is_clear = axes == 1U << *axis || output->sizes[*axis] == 1 || (labels && !fitting) ||
                    (!labels && !features.has_layers);
    return is_clear ? ST_OK : doubt(workload, labels, error);
}

static st_status take_axis(const st_workload *workload, const char *text, int *axis,
                           st_error *error) {
    const st_shape *output = &workload->output_shape;
    int64_t given;
    if (st_parse_integer(text, -output->rank, output->rank - 1, &given, error) != ST_OK)
        return ST_FAIL(error, ST_BAD_INPUT, "--class-axis %s: the output %s has no such axis", text,
                       st_format_shape(output).text);
    *axis = (int)(given < 0 ? given + output->rank : given);
    return ST_OK;
}

static st_status move_last(st_graph *graph, int axis, st_error *error) {
    int rank = graph->output->shape.rank;
    int64_t order[ST_MAX_RANK] = {0};
    for (int to = 0; to < rank; to++)
        order[to] = to == rank - 1 ? axis : to < axis ? to : to + 1;
    st_origin origin = graph->origin;
    graph->origin = (st_origin){ST_FORWARD, "loss", ""};
    graph->output = st_transpose(graph, graph->output, order);
    graph->origin = origin;
    return st_graph_status(graph, error);
}

st_status st_choose_loss(st_workload *workload, const st_workload_spec *spec,
                         const st_dataset *target, st_error *error) {
    st_loss *loss = &workload->training.loss;
    bool is_given = spec->loss || spec->class_axis;
    if (!is_given && target && target->is_float)
        *loss = ST_LOSS_MSE;
    if (*loss == ST_LOSS_MSE)
        return spec->class_axis ? ST_FAIL(error, ST_BAD_INPUT,
                                          "--class-axis is for cross_entropy, and the loss is mse")
                                : ST_OK;
    int axis;
    ST_TRY(spec->class_axis ? take_axis(workload, spec->class_axis, &axis, error)
                            : find_axis(workload, target, &axis, error));
    if (axis != NO_CLASSES && workload->output_shape.sizes[axis] != 1) {
        workload->class_axis = axis;
        return move_last(workload->forward, axis, error);
    }
    *loss = ST_LOSS_MSE;
    if (!is_given)
        return ST_OK;
    return ST_FAIL(error, ST_BAD_INPUT,
                   "the output %s has one value where cross_entropy needs classes, so that loss "
                   "would always be 0; give --loss mse%s",
                   st_format_shape(&workload->output_shape).text,
                   workload->output_shape.rank > 0 ? ", or the classes' --class-axis" : "");
}
