/* Resize, as gathers along one axis after another. */
#include "suite/onnx/operators/operators.h"

#include <inttypes.h>
#include <math.h>

typedef enum {
    HALF_PIXEL,
    SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL
} mapping;
typedef enum { NEAREST, LINEAR, CUBIC } filter;
typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } aspect_policy;
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL } rounding;

typedef struct {
    filter filter;
    double cubic_slope; /* of the cubic filter, at a distance of 1 */
    bool antialias, excludes_outside;
    aspect_policy policy;
    mapping mapping;
    rounding rounding;
} method;

typedef struct {
    int index;
    int64_t from, to;
    double scale; /* to / from, unless the model gives it */
} resized_axis;

static method read_method(st_onnx_call *call) {
    static const char *const modes[] = {"nearest", "linear", "cubic"};
    static const char *const mappings[] = {"half_pixel",         "half_pixel_symmetric",
                                           "pytorch_half_pixel", "align_corners",
                                           "asymmetric",         "tf_half_pixel_for_nn"};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil"};
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller"};
    method read;
    read.filter = st_onnx_choice(call, "mode", modes, ST_COUNT(modes));
    read.mapping =
        st_onnx_choice(call, "coordinate_transformation_mode", mappings, ST_COUNT(mappings));
    read.rounding = st_onnx_choice(call, "nearest_mode", roundings, ST_COUNT(roundings));
    read.policy = st_onnx_choice(call, "keep_aspect_ratio_policy", policies, ST_COUNT(policies));
    read.antialias = st_onnx_flag(call, "antialias", false);
    read.excludes_outside = st_onnx_flag(call, "exclude_outside", false);
    read.cubic_slope = st_onnx_real(call, "cubic_coeff_a", -0.75);
    if (read.antialias && read.filter == NEAREST)
        ST_REFUSE(call, "antialias needs mode linear or cubic");
    st_onnx_find(call, "extrapolation_value", ST_ONNX_FLOAT); /* of cropping, which is refused */
    return read;
}

/* Where output element `i` lies in the input. */
static double source_position(mapping how, const resized_axis *axis, double i) {
    double from = (double)axis->from, to = (double)axis->to;
    double centred = (i + 0.5) / axis->scale - 0.5;
    switch (how) {
    case SYMMETRIC:
        return centred + (from - to / axis->scale) / 2;
    case PYTORCH_HALF_PIXEL:
        return to > 1 ? centred : 0;
    case ALIGN_CORNERS:
        return to > 1 ? i * (from - 1) / (to - 1) : 0;
    case ASYMMETRIC:
        return i / axis->scale;
    case TF_HALF_PIXEL:
        return centred + 0.5;
    default:
        return centred;
    }
}

static double nearest(rounding how, double position) {
    /* Dividing by a rounded scale must not move a position off a whole or a half. */
    double snapped = round(2 * position) / 2;
    position = fabs(position - snapped) < 1e-9 ? snapped : position;
    return how == FLOOR         ? floor(position)
           : how == CEIL        ? ceil(position)
           : how == PREFER_CEIL ? floor(position + 0.5)
                                : ceil(position - 0.5);
}

/* The cubic one is Keys's. */
static double filter_weight(const method *how, double distance) {
    double a = how->cubic_slope, d = fabs(distance);
    if (how->filter == LINEAR)
        return fmax(0, 1 - d);
    return d <= 1  ? ((a + 2) * d - (a + 3)) * d * d + 1
           : d < 2 ? a * (((d - 5) * d + 8) * d - 4)
                   : 0;
}

/* Each output is a weighted sum of its taps. Antialiasing widens the filter as the axis shrinks. */
static st_tensor *filter_axis(st_onnx_call *call, st_tensor *x, const method *how,
                              const resized_axis *axis) {
    st_graph *graph = call->graph;
    double narrowing = how->antialias ? fmin(axis->scale, 1) : 1;
    double radius = ceil((how->filter == CUBIC ? 2 : 1) / narrowing);
    if (!(2 * radius * (double)axis->to <= ST_ONNX_MAX_TABLE))
        return ST_REFUSE(call, "its filter needs more weights than the limit of 2^22");
    int64_t taps = 2 * (int64_t)radius, count = taps * axis->to;
    int64_t *sources = st_onnx_scratch(call, count, sizeof(int64_t));
    float *weights = st_onnx_scratch(call, count, sizeof(float));
    if (!sources || !weights)
        return x;
    for (int64_t i = 0; i < axis->to; i++) {
        double position = source_position(how->mapping, axis, (double)i), total = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            double source = floor(position) - radius + 1 + (double)tap;
            double inside = fmax(0, fmin(source, (double)axis->from - 1));
            bool excluded = how->excludes_outside && inside != source;
            double weight = excluded ? 0 : filter_weight(how, (source - position) * narrowing);
            sources[tap * axis->to + i] = (int64_t)inside;
            weights[tap * axis->to + i] = (float)weight;
            total += weight;
        }
        for (int64_t tap = 0; tap < taps; tap++)
            weights[tap * axis->to + i] /= (float)total;
    }
    st_shape shape = ST_SHAPE(count);
    st_tensor *terms = st_gather(graph, x, st_constant(graph, ST_I64, shape, sources), axis->index);
    st_tensor *factors = st_onnx_upright(graph, st_constant(graph, ST_F32, shape, weights),
                                         x->shape.rank - 1 - axis->index);
    terms =
        st_onnx_split_axis(call, st_binary(graph, ST_OP_MUL, terms, factors), axis->index, taps);
    int64_t summed = INT64_C(1) << axis->index;
    return st_onnx_without_axes(graph, st_reduce(graph, ST_OP_REDUCE_SUM, terms, summed), summed);
}

/* From the nearest element, or the two nearest. */
static st_tensor *sample_axis(st_onnx_call *call, st_tensor *x, const method *how,
                              const resized_axis *axis) {
    st_graph *graph = call->graph;
    int64_t count = axis->to, *sources = st_onnx_scratch(call, 2 * count, sizeof(int64_t));
    float *shares = st_onnx_scratch(call, count, sizeof(float));
    if (!sources || !shares)
        return x;
    for (int64_t i = 0; i < count; i++) {
        double position = source_position(how->mapping, axis, (double)i);
        position = fmax(0, fmin(position, (double)axis->from - 1));
        sources[i] =
            (int64_t)(how->filter == LINEAR ? floor(position) : nearest(how->rounding, position));
        sources[count + i] = (int64_t)ceil(position);
        shares[i] = (float)(position - floor(position));
    }
    st_shape shape = ST_SHAPE(count);
    st_tensor *low = st_gather(graph, x, st_constant(graph, ST_I64, shape, sources), axis->index);
    if (how->filter == NEAREST)
        return low;
    st_tensor *high =
        st_gather(graph, x, st_constant(graph, ST_I64, shape, sources + count), axis->index);
    st_tensor *share = st_onnx_upright(graph, st_constant(graph, ST_F32, shape, shares),
                                       x->shape.rank - 1 - axis->index);
    st_tensor *rise = st_binary(graph, ST_OP_MUL, st_binary(graph, ST_OP_SUB, high, low), share);
    return st_binary(graph, ST_OP_ADD, low, rise);
}

/* The one scale that keeps the aspect ratio, given the sizes as bounds. */
static double common_scale(const st_tensor *x, aspect_policy policy, st_onnx_list axes,
                           const st_tensor *sizes, const void *numbers) {
    double scale = NAN;
    for (int64_t i = 0; i < st_elements(sizes); i++) {
        double from = (double)st_size(x, (int)(axes.given ? axes.items[i] : i));
        scale = (policy == NOT_LARGER ? fmin : fmax)(
            scale, st_element_get(sizes->dtype, numbers, i) / from);
    }
    return scale;
}

static bool set_size(st_onnx_call *call, resized_axis *axis, double size) {
    if (!(size >= 1 && size <= ST_ONNX_MAX_TABLE) || axis->from == 0) {
        ST_REFUSE(call, "cannot resize %" PRId64 " elements to %g", axis->from, size);
        return false;
    }
    axis->to = (int64_t)size;
    return true;
}

/* Also Resize in opset 10. Neither says how to round, so this does as ONNX Runtime does. */
st_tensor *st_lower_upsample(st_onnx_call *call) {
    static const char *const modes[] = {"nearest", "linear"};
    st_tensor *x = call->inputs[0];
    method how = {st_onnx_choice(call, "mode", modes, ST_COUNT(modes)), .mapping = ASYMMETRIC};
    const st_onnx_attribute *listed = st_onnx_find(call, "scales", ST_ONNX_FLOATS);
    const st_tensor *given = call->inputs[1];
    int64_t count = given ? st_elements(given) : listed ? listed->floats.count : 0;
    if (count == 0 || count != x->shape.rank || (given && given->dtype != ST_F32))
        return ST_REFUSE(call, "it needs scales for %d axes", x->shape.rank);
    const float *scales = given ? st_onnx_evaluate(call, 1, "scales") : listed->floats.items;
    for (int i = 0; scales && i < count; i++) {
        resized_axis axis = {i, st_size(x, i), .scale = scales[i]};
        how.rounding = axis.scale < 1 ? CEIL : FLOOR;
        if (axis.scale != 1 && set_size(call, &axis, floorf(scales[i] * (float)axis.from)))
            x = sample_axis(call, x, &how, &axis);
    }
    return x;
}

st_tensor *st_lower_resize(st_onnx_call *call) {
    if (call->opset < 11)
        return st_lower_upsample(call);
    st_tensor *x = call->inputs[0];
    method how = read_method(call);
    st_onnx_list axes = st_onnx_integers_of(call, ST_ONNX_NO_INPUT, "axes");
    st_onnx_axes_in(call, axes, x->shape.rank);
    int64_t count = axes.given ? axes.count : x->shape.rank;
    bool by_scales = call->inputs[2] && st_elements(call->inputs[2]) > 0;
    const st_tensor *given = call->inputs[by_scales ? 2 : 3];
    if (!given || st_elements(given) != count)
        return ST_REFUSE(call, "it needs scales or sizes for %" PRId64 " axes", count);
    const void *numbers = st_onnx_evaluate(call, by_scales ? 2 : 3, by_scales ? "scales" : "sizes");
    bool keeps_aspect = numbers && !by_scales && how.policy != STRETCH;
    double common = keeps_aspect ? common_scale(x, how.policy, axes, given, numbers) : 0;
    for (int64_t i = 0; numbers && i < count; i++) {
        resized_axis axis = {
            .index = st_onnx_axis_in(call, axes.given ? axes.items[i] : i, x->shape.rank)};
        axis.from = st_size(x, axis.index);
        double number = st_element_get(given->dtype, numbers, i);
        double size = by_scales      ? floorf((float)number * (float)axis.from)
                      : keeps_aspect ? round(common * (double)axis.from)
                                     : number;
        if (!set_size(call, &axis, size))
            return x;
        axis.scale = by_scales ? number : keeps_aspect ? common : size / (double)axis.from;
        /* ONNX's reference aligns with the unrounded size, and PyTorch with the rounded one. */
        if (how.mapping == ALIGN_CORNERS && fabs(axis.scale * (double)axis.from / size - 1) > 1e-6)
            return ST_REFUSE(call, "align_corners with a scale that gives no whole size is not "
                                   "supported; resize to a size");
        if (axis.scale != 1)
            x = (how.filter == CUBIC || how.antialias ? filter_axis : sample_axis)(call, x, &how,
                                                                                   &axis);
    }
    return x;
}
