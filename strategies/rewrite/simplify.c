/* `graph_optimization`: identities, and common subexpressions by value numbering. Dead code goes
 * with every rebuild. */
#include "core/base/map.h"
#include "strategies/rewrite/match.h"
#include "strategies/rewrite/passes.h"

#include <string.h>

enum { MAX_COMPARED_BYTES = 1 << 16 }; /* of constants */

typedef struct {
    st_pool pool;
    st_map nodes, constants; /* of the new graph, by key */
} simplifier;

/* What makes two nodes, or two constants, the same. Their inputs, or their bytes, follow it. */
typedef struct {
    int64_t op, phase, rank, sizes[ST_MAX_RANK];
    st_attributes attributes;
} key_head;

static key_head *make_key(simplifier *self, const st_tensor *result, const void *tail,
                          size_t bytes) {
    key_head *key = st_pool_alloc(&self->pool, 1, sizeof *key + bytes);
    if (!key)
        return NULL;
    key->rank = result->shape.rank;
    memcpy(key->sizes, result->shape.sizes, (size_t)key->rank * sizeof key->sizes[0]);
    memcpy(key + 1, tail, bytes);
    return key;
}

static st_tensor *shared_image(st_rebuilder *rebuilder, const st_tensor *old) {
    simplifier *self = rebuilder->context;
    size_t bytes = (size_t)st_bytes(old);
    if (rebuilder->images[old->id] || old->role != ST_ROLE_CONSTANT || !old->value ||
        bytes > MAX_COMPARED_BYTES)
        return st_image(rebuilder, old);
    key_head *key = make_key(self, old, old->value, bytes);
    if (key) {
        key->op = old->dtype;
        rebuilder->images[old->id] = st_map_find(&self->constants, key, sizeof *key + bytes);
    }
    st_tensor *image = st_image(rebuilder, old);
    if (!key || !st_map_store(&self->pool, &self->constants, key, sizeof *key + bytes, image))
        return st_graph_out_of_memory(rebuilder->to);
    return image;
}

static bool reads_state(const st_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (st_viewed(node->inputs[i])->role == ST_ROLE_STATE)
            return true;
    return false;
}

/* Work of the backward pass is never merged into the forward pass's: that would keep a tensor
 * alive which the gradient rule chose to compute again. */
static bool share_node(st_rebuilder *rebuilder, const st_node *node, st_tensor **inputs) {
    simplifier *self = rebuilder->context;
    size_t bytes = (size_t)node->input_count * sizeof(st_tensor *);
    key_head *key = make_key(self, node->outputs[0], inputs, bytes);
    if (!key)
        return false;
    key->op = node->op;
    key->phase = st_node_kind(node) == ST_KIND_VIEW ? 0 : node->origin.phase;
    memcpy(&key->attributes, &node->attributes, st_op_describe(node->op)->attribute_bytes);
    st_tensor **ordered = (st_tensor **)(key + 1);
    if ((node->op == ST_OP_ADD || node->op == ST_OP_MUL) && inputs[0]->id > inputs[1]->id) {
        ordered[0] = inputs[1];
        ordered[1] = inputs[0];
    }
    const st_node *same = st_map_find(&self->nodes, key, sizeof *key + bytes);
    for (int i = 0; same && i < node->output_count; i++)
        rebuilder->images[node->outputs[i]->id] = same->outputs[i];
    if (same)
        return true;
    st_rebuild_with_inputs(rebuilder, node, inputs);
    return st_map_store(&self->pool, &self->nodes, key, sizeof *key + bytes,
                        rebuilder->images[node->outputs[0]->id]->producer);
}

/* State changes in the course of a step, so what reads it is left as it is. */
static bool simplify(st_rebuilder *rebuilder, const st_node *node) {
    simplifier *self = rebuilder->context;
    if (node->output_count == 0 || reads_state(node))
        return false;
    st_tensor **inputs = ST_NEW(&self->pool, st_tensor *, node->input_count);
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = shared_image(rebuilder, node->inputs[i]);
    if (inputs && rebuilder->to->error.status != ST_OK)
        return true;
    st_tensor *simpler = inputs ? st_apply_identity(rebuilder->to, node, inputs) : NULL;
    if (simpler)
        rebuilder->images[node->outputs[0]->id] = simpler;
    else if (!inputs || !share_node(rebuilder, node, inputs))
        st_graph_out_of_memory(rebuilder->to);
    return true;
}

st_status st_simplify(st_graph **graph, st_error *error) {
    simplifier self = {0};
    st_status status = st_supersede(graph, simplify, &self, error);
    st_pool_release(&self.pool);
    return status;
}
