/* Grants the wishes as far as each operation's storage rule allows, and converts where it does not.
 */
#include "strategies/step/precision/mix.h"

#include "core/build.h"
#include "core/rebuild.h"
#include "strategies/rewrite/match.h"
#include "strategies/step/precision/wishes.h"

/* A weight is rounded anew unless one of so many latest products used it. Keeping every copy from
 * the forward pass to the backward pass would take half as much again as the weights. */
enum { RECENT_PRODUCTS = 4 };

typedef struct {
    st_tensor *tensor; /* of the other float type than the image */
    int32_t used_at;   /* in products */
} conversion;

typedef struct {
    st_pool pool;
    st_dtype narrow;
    st_precision_wishes wishes;
    conversion *conversions; /* by the old tensor's id */
    int32_t products;        /* so far */
} mixer;

/* What stands for `old`, in this type. A view is taken of the converted tensor, so that its readers
 * share that; but of a slice only the part is converted. */
static st_tensor *converted(st_rebuilder *rebuilder, const st_tensor *old, st_dtype dtype) {
    mixer *self = rebuilder->context;
    st_tensor *image = st_image(rebuilder, old);
    const st_node *view = old->producer;
    if (!st_dtype_is_float(image->dtype) || image->dtype == dtype)
        return image;
    if (view && st_node_kind(view) == ST_KIND_VIEW && view->op != ST_OP_SLICE) {
        st_tensor *base = converted(rebuilder, view->inputs[0], dtype);
        return st_graph_add(rebuilder->to, view->op, &base, 1, &view->attributes, &old->shape)
            ->outputs[0];
    }
    conversion *known = &self->conversions[old->id];
    bool is_worth_keeping = dtype == self->narrow && st_viewed(old)->producer;
    if (!known->tensor || (!is_worth_keeping && self->products - known->used_at > RECENT_PRODUCTS))
        known->tensor = st_cast(rebuilder->to, image, dtype);
    known->used_at = self->products;
    return known->tensor;
}

/* That of the operands which the rule ties together. Only a product rounds its inputs. */
static st_dtype tied_type(st_rebuilder *rebuilder, const st_node *node) {
    const mixer *self = rebuilder->context;
    if (st_node_kind(node) == ST_KIND_COMPUTE_BOUND)
        return self->wishes.narrow_products[node->id] ? self->narrow : ST_F32;
    for (int i = 0; i < node->input_count; i++)
        if (st_storage_has(st_op_describe(node->op)->storage.inputs, i) &&
            st_image(rebuilder, node->inputs[i])->dtype != self->narrow)
            return ST_F32;
    return self->narrow;
}

static void store_output(st_rebuilder *rebuilder, const st_node *node, int output, st_dtype tied) {
    const mixer *self = rebuilder->context;
    const st_storage_rule *rule = &st_op_describe(node->op)->storage;
    int32_t old = node->outputs[output]->id;
    st_tensor *tensor = rebuilder->images[old];
    st_dtype wished = self->wishes.narrow_tensors[old] ? self->narrow : ST_F32;
    if (rebuilder->to->error.status != ST_OK || !st_dtype_is_float(tensor->dtype))
        return;
    if (rule->is_free || (rule->may_widen && tied == self->narrow))
        tensor->dtype = wished;
    else if (st_storage_has(rule->outputs, output))
        tensor->dtype = tied;
    if (wished == self->narrow)
        rebuilder->images[old] = st_cast(rebuilder->to, tensor, wished);
}

static bool mix(st_rebuilder *rebuilder, const st_node *node) {
    mixer *self = rebuilder->context;
    const st_storage_rule *rule = &st_op_describe(node->op)->storage;
    if (st_node_kind(node) == ST_KIND_VIEW)
        return false;
    st_tensor **inputs = ST_NEW(&self->pool, st_tensor *, node->input_count);
    if (!inputs) {
        st_graph_out_of_memory(rebuilder->to);
        return true;
    }
    st_dtype tied = tied_type(rebuilder, node);
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = rule->is_free ? st_image(rebuilder, node->inputs[i])
                                  : converted(rebuilder, node->inputs[i],
                                              st_storage_has(rule->inputs, i) ? tied : ST_F32);
    st_rebuild_with_inputs(rebuilder, node, inputs);
    for (int i = 0; i < node->output_count; i++)
        store_output(rebuilder, node, i, tied);
    self->products += st_node_kind(node) == ST_KIND_COMPUTE_BOUND;
    return true;
}

st_status st_mix_precision(st_graph **graph, st_dtype narrow, st_error *error) {
    (*graph)->output = (*graph)->loss;
    ST_TRY(st_supersede(graph, NULL, NULL, error)); /* so that no dead node counts as a reader */
    mixer self = {.narrow = narrow};
    self.conversions = ST_NEW(&self.pool, conversion, (*graph)->tensors.count);
    st_status status =
        self.conversions && st_find_precision_wishes(&self.pool, *graph, &self.wishes)
            ? st_supersede(graph, mix, &self, error)
            : ST_OUT_OF_MEMORY(error);
    st_pool_release(&self.pool);
    return status;
}
