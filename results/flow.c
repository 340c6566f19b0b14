/* Gradient flow as JSON, and in words. */
#include "results/flow.h"

#include "core/text/json.h"
#include "core/text/utf8.h"

#include <math.h>
#include <string.h>

enum { MAX_NAMED_LAYERS = 4 };
enum { ADAPTER_REACH = 4 }; /* layers; the halves of parallel adapters may take turns */

st_flow_array st_flow_array_at(const st_flow *flow, int index) {
    st_flow *self = (st_flow *)flow;
    int64_t steps = flow->step_count, layers = flow->layer_count;
    const st_flow_array arrays[ST_FLOW_ARRAYS] = {
        {"layer_gradient_norms", &self->norms, ST_SHAPE(steps, layers)},
        {"output_gradient_norms", &self->output_norms, ST_SHAPE(steps, layers)},
        {"layer_correlations", &self->correlations, ST_SHAPE(layers > 0 ? layers - 1 : 0)},
        {"vanishing_gradient_score", &self->vanishing, ST_SHAPE(steps)},
        {"exploding_gradient_score", &self->exploding, ST_SHAPE(steps)},
    };
    return arrays[index];
}

bool st_flow_allocate(st_pool *pool, int32_t layers, int32_t steps, st_flow *flow) {
    *flow = (st_flow){.layer_count = layers, steps, ST_NEW(pool, const char *, layers)};
    bool ok = flow->layers != NULL;
    for (int i = 0; ok && i < ST_FLOW_ARRAYS; i++) {
        st_flow_array array = st_flow_array_at(flow, i);
        ok = (*array.values = ST_NEW(pool, double, st_shape_elements(&array.shape))) != NULL;
    }
    return ok;
}

json_t *st_flow_to_json(const st_flow *flow) {
    json_t *names = json_array();
    for (int32_t layer = 0; layer < flow->layer_count; layer++)
        names = st_json_append(names, st_json_text(flow->layers[layer]));
    json_t *object = json_pack("{so}", "layer", names);
    for (int i = 0; i < ST_FLOW_ARRAYS; i++) {
        st_flow_array array = st_flow_array_at(flow, i);
        json_t *values = json_array();
        for (int64_t at = 0; at < st_shape_elements(&array.shape); at++)
            values = st_json_append(values, st_json_number((*array.values)[at]));
        object = st_json_put(object, array.name, values);
    }
    return object;
}

st_status st_flow_from_json(st_pool *pool, const json_t *json, st_flow *flow, st_error *error) {
    const json_t *names = json_object_get(json, "layer");
    size_t layers = json_array_size(names);
    size_t steps = json_array_size(json_object_get(json, "vanishing_gradient_score"));
    bool whole = layers > 0 && steps > 0 &&
                 json_array_size(json_object_get(json, "layer_gradient_norms")) == layers * steps;
    if (whole && !st_flow_allocate(pool, (int32_t)layers, (int32_t)steps, flow))
        return ST_OUT_OF_MEMORY(error);
    for (size_t i = 0; whole && i < layers; i++)
        if (!(flow->layers[i] = st_text_to_utf8(pool, json_string_value(json_array_get(names, i)))))
            return ST_OUT_OF_MEMORY(error);
    for (int i = 0; whole && i < ST_FLOW_ARRAYS; i++) {
        st_flow_array array = st_flow_array_at(flow, i);
        const json_t *values = json_object_get(json, array.name);
        for (int64_t at = 0; whole && at < st_shape_elements(&array.shape); at++)
            whole = st_json_read_number(json_array_get(values, (size_t)at), &(*array.values)[at]);
    }
    return whole ? ST_OK : ST_FAIL(error, ST_BAD_INPUT, "the gradient flow is malformed");
}

st_status st_flow_copy(st_pool *pool, const st_flow *flow, st_flow *copy, st_error *error) {
    json_t *json = st_flow_to_json(flow);
    st_status status = json ? st_flow_from_json(pool, json, copy, error) : ST_OUT_OF_MEMORY(error);
    json_decref(json);
    return status;
}

static json_t *numbers(const double *values, int32_t count) {
    json_t *list = json_array();
    for (int32_t i = 0; i < count; i++)
        list = st_json_append(list, st_json_measurement(values[i]));
    return list;
}

/* JSON has no infinity, so "finite" tells an infinite score from one that was not measured. */
json_t *st_flow_summary_to_json(const st_flow *flow) {
    json_t *names = json_array();
    for (int32_t i = 0; i < flow->layer_count; i++)
        names = st_json_append(names, st_json_text(flow->layers[i]));
    return json_pack("{so so so so so so sb}", "layer", names, "layer_gradient_norms",
                     numbers(flow->norms, flow->layer_count), "output_gradient_norms",
                     numbers(flow->output_norms, flow->layer_count), "layer_correlations",
                     numbers(flow->correlations, flow->layer_count - 1), "vanishing_gradient_score",
                     st_json_measurement(flow->vanishing[0]), "exploding_gradient_score",
                     st_json_measurement(flow->exploding[0]), "finite",
                     isfinite(flow->exploding[0]) != 0);
}

static bool is_zero_throughout(const st_flow *flow, int32_t layer) {
    for (int32_t step = 0; step < flow->step_count; step++)
        if (flow->norms[(int64_t)step * flow->layer_count + layer] != 0)
            return false;
    return true;
}

static bool is_named(const char *layer, const char *module) {
    const char *dot = strrchr(layer, '.');
    return strcasecmp(dot ? dot + 1 : layer, module) == 0;
}

/* Only their names tell that two layers are the halves of an adapter, such as LoRA's. */
static bool are_an_adapter(const char *first, const char *second) {
    static const char *const kinds[] = {"lora", "adapter"};
    for (int i = 0; i < ST_COUNT(kinds); i++)
        if (strcasestr(first, kinds[i]) && strcasestr(second, kinds[i]))
            return true;
    return (is_named(first, "a") && is_named(second, "b")) ||
           (is_named(first, "down") && is_named(second, "up"));
}

/* An adapter's second half starts at zero, so its first gets a gradient only after an update. */
static bool awaits_first_update(const st_flow *flow, int32_t layer) {
    for (int32_t later = layer + 1; later < flow->layer_count && later <= layer + ADAPTER_REACH;
         later++)
        if (are_an_adapter(flow->layers[layer], flow->layers[later]) &&
            !is_zero_throughout(flow, later))
            return true;
    return false;
}

static bool learns_nothing(const st_flow *flow, int32_t layer) {
    return is_zero_throughout(flow, layer) && !awaits_first_update(flow, layer);
}

static bool is_ever_not_finite(const st_flow *flow, int32_t layer) {
    for (int32_t step = 0; step < flow->step_count; step++) {
        int64_t at = (int64_t)step * flow->layer_count + layer;
        if (!isfinite(flow->norms[at]) || !isfinite(flow->output_norms[at]))
            return true;
    }
    return false;
}

/* "a, b and 3 more", from the last layer back, which is the way that trouble spreads. "" for none,
 * and NULL when memory runs out. */
static const char *name_layers(st_pool *pool, const st_flow *flow,
                               bool (*affected)(const st_flow *, int32_t)) {
    const char *names = "";
    int count = 0;
    for (int32_t layer = flow->layer_count - 1; names && layer >= 0; layer--)
        if (affected(flow, layer) && count++ < MAX_NAMED_LAYERS)
            names = st_pool_format(pool, "%s%s\"%.200s\"", names, *names ? ", " : "",
                                   flow->layers[layer]);
    if (names && count > MAX_NAMED_LAYERS)
        return st_pool_format(pool, "%s and %d more", names, count - MAX_NAMED_LAYERS);
    return names;
}

static const char *describe_trend(st_pool *pool, const st_flow *flow) {
    bool vanishes = flow->vanishing[0] >= ST_FLOW_WARNING_DECADES;
    if (!vanishes &&
        !(isfinite(flow->exploding[0]) && flow->exploding[0] >= ST_FLOW_WARNING_DECADES))
        return "";
    return st_pool_format(pool,
                          "%s gradients: they %s by %.1f powers of ten from the last layer, "
                          "\"%.200s\", back to the first, \"%.200s\"; %s",
                          vanishes ? "vanishing" : "exploding", vanishes ? "shrink" : "grow",
                          vanishes ? flow->vanishing[0] : flow->exploding[0],
                          flow->layers[flow->layer_count - 1], flow->layers[0],
                          vanishes ? "the first layers will hardly learn, unless you give the "
                                     "model larger initial weights, norms or residual connections"
                                   : "training may diverge, unless you give the model smaller "
                                     "initial weights or norms, or clip its gradients");
}

st_status st_flow_diagnose(st_pool *pool, const st_flow *flow, st_texts *warnings,
                           st_error *error) {
    const char *broken = name_layers(pool, flow, is_ever_not_finite);
    const char *dead = name_layers(pool, flow, learns_nothing);
    if (broken && *broken)
        broken = st_pool_format(pool,
                                "non-finite gradients (NaN or infinity) in %s, so training would "
                                "fail; look for such values in the data and the weights, and for a "
                                "division by zero or a logarithm of it after those layers",
                                broken);
    if (dead && *dead)
        dead = st_pool_format(pool,
                              "zero gradients in %s. If a later layer starts at zero, the first "
                              "update ends that. Otherwise nothing is learnt there: look for a "
                              "detach or a dead activation after them, or freeze them",
                              dead);
    const char *found[] = {broken, dead, describe_trend(pool, flow)};
    for (int i = 0; i < ST_COUNT(found); i++)
        if (!found[i] || (*found[i] && !ST_PUSH(pool, warnings, found[i])))
            return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}
