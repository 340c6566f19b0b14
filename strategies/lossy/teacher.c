/* Teacher and student in one graph, and the loss between them. */
#include "core/base/map.h"
#include "core/build.h"
#include "core/rebuild.h"
#include "strategies/lossy/distill.h"
#include "strategies/lossy/inference.h"

#include <string.h>

static st_tensor *find_input(const st_graph *graph, const st_tensor *like) {
    for (int32_t t = 0; t < graph->tensors.count; t++) {
        st_tensor *tensor = graph->tensors.items[t];
        if (tensor->role == ST_ROLE_INPUT && strcmp(tensor->name, like->name) == 0)
            return tensor;
    }
    return NULL;
}

/* Gives the student its teacher's leaf for a frozen weight, unless pruning has changed it. */
static st_tensor *take_over(const st_map *shared, const st_tensor *old) {
    st_tensor *leaf = old->role == ST_ROLE_FROZEN ? st_map_get(shared, old->name) : NULL;
    if (!leaf || leaf->source != old->source || leaf->value != old->value ||
        !st_shape_equal(&leaf->shape, &old->shape))
        return NULL;
    leaf->name = old->name;
    leaf->source_name = old->source_name;
    return leaf;
}

/* Appends a graph to `to`, sharing its inputs and frozen weights, and sets `to`'s output and loss.
 */
static void append(st_graph *to, const st_graph *from, bool frozen, st_map *shared) {
    st_rebuilder copier = {from, to, ST_NEW(&to->pool, st_tensor *, from->tensors.count), NULL};
    if (!copier.images) {
        st_graph_out_of_memory(to);
        return;
    }
    for (int32_t t = 0; t < from->tensors.count && to->error.status == ST_OK; t++) {
        const st_tensor *old = from->tensors.items[t];
        if (old->producer)
            continue;
        copier.images[t] =
            old->role == ST_ROLE_INPUT ? find_input(to, old) : take_over(shared, old);
        st_tensor *leaf = st_image(&copier, old);
        if (frozen && old->role == ST_ROLE_FROZEN &&
            !st_map_put(&to->pool, shared, old->name, leaf))
            st_graph_out_of_memory(to);
        if (frozen && (st_is_weight(old) || old->role == ST_ROLE_STATE)) {
            leaf->role = old->role == ST_ROLE_FROZEN ? ST_ROLE_FROZEN : ST_ROLE_CONSTANT;
            leaf->name = leaf->source_name = NULL;
        }
    }
    for (int32_t n = 0; n < from->nodes.count; n++) {
        to->origin = frozen ? (st_origin){ST_FORWARD, "teacher", ""} : from->nodes.items[n]->origin;
        st_rebuild_copy(&copier, from->nodes.items[n]);
    }
    to->output = st_image(&copier, from->output);
    to->loss = from->loss ? st_image(&copier, from->loss) : NULL;
}

/* log(sum(exp(x))) of each row, as [..., 1]: the cross-entropy of class 0, plus that logit. */
static st_tensor *log_sum_exp(st_graph *graph, st_tensor *x) {
    st_tensor *first = st_slice(graph, x, -1, 0, 1, 1);
    st_tensor *inputs[] = {
        x, st_filled(graph, ST_I64, st_target_type(x, ST_LOSS_CROSS_ENTROPY).shape, 0)};
    st_node *entropy = st_graph_add(graph, ST_OP_CROSS_ENTROPY, inputs, 2, NULL, NULL);
    return st_binary(graph, ST_OP_ADD, st_reshape(graph, entropy->outputs[0], first->shape), first);
}

/* T^2 KL(softmax(teacher / T) || softmax(student / T)), as the mean over rows. */
static st_tensor *divergence(st_graph *graph, st_tensor *teacher, st_tensor *student,
                             double temperature) {
    st_tensor *t = st_binary_scalar(graph, ST_OP_DIV, teacher, temperature);
    st_tensor *s = st_binary_scalar(graph, ST_OP_DIV, student, temperature);
    st_tensor *shift = st_binary(graph, ST_OP_SUB, log_sum_exp(graph, s), log_sum_exp(graph, t));
    st_tensor *log_ratio = st_binary(graph, ST_OP_ADD, st_binary(graph, ST_OP_SUB, t, s), shift);
    st_tensor *terms = st_binary(graph, ST_OP_MUL, st_softmax(graph, t, -1), log_ratio);
    double rows = (double)st_elements(t) / (double)st_size(t, -1);
    return st_binary_scalar(graph, ST_OP_MUL, st_sum_to(graph, terms, (st_shape){0}),
                            temperature * temperature / rows);
}

/* A regression's outputs are no distribution, so there the student matches the numbers. */
static st_tensor *squared_distance(st_graph *graph, st_tensor *teacher, st_tensor *student) {
    st_tensor *difference = st_binary(graph, ST_OP_SUB, student, teacher);
    st_tensor *squares = st_binary(graph, ST_OP_MUL, difference, difference);
    return st_binary_scalar(graph, ST_OP_DIV, st_sum_to(graph, squares, (st_shape){0}),
                            (double)st_elements(squares));
}

static void combine(st_graph *both, const st_graph *teacher, const st_graph *student,
                    const st_training *training) {
    st_map shared = {0};
    append(both, teacher, true, &shared);
    st_tensor *taught = both->output;
    append(both, student, false, &shared);
    if (both->error.status != ST_OK)
        return;
    both->origin = (st_origin){ST_FORWARD, "loss", ""};
    st_tensor *soft = training->loss == ST_LOSS_MSE
                          ? squared_distance(both, taught, both->output)
                          : divergence(both, taught, both->output, training->temperature);
    st_tensor *hard = st_binary_scalar(both, ST_OP_MUL, both->loss, 1 - training->alpha);
    both->loss =
        st_binary(both, ST_OP_ADD, hard, st_binary_scalar(both, ST_OP_MUL, soft, training->alpha));
}

st_status st_add_teacher(st_graph **graph, const st_graph *teacher, const st_training *training,
                         st_error *error) {
    st_graph *frozen, *both = NULL;
    ST_TRY(st_rebuild(teacher, NULL, NULL, &frozen, error));
    st_status status = st_for_inference(&frozen, error);
    if (status == ST_OK)
        status = st_graph_create(&both, error);
    if (status != ST_OK) {
        st_graph_destroy(frozen);
        return status;
    }
    combine(both, frozen, *graph, training);
    st_graph_inherit(both, frozen);
    st_graph_inherit(both, *graph);
    *graph = both;
    return st_graph_status(both, error);
}
