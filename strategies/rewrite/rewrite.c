/* The order of the passes, and the table of what is recognised. */
#include "strategies/rewrite/rewrite.h"

#include "strategies/rewrite/match.h"
#include "strategies/rewrite/passes.h"

static st_recogniser *const recognisers[] = {st_recognise_gelu, st_recognise_silu,
                                             st_recognise_rotation, st_recognise_norm,
                                             st_recognise_attention};

static bool recognise(st_rebuilder *rebuilder, const st_node *node) {
    if (node->output_count != 1 || node->outputs[0]->dtype != ST_F32 ||
        st_elements(node->outputs[0]) == 0)
        return false;
    for (int i = 0; i < ST_COUNT(recognisers); i++) {
        st_tensor *found = recognisers[i](rebuilder, node);
        if (found) {
            rebuilder->images[node->outputs[0]->id] = found;
            return true;
        }
    }
    return false;
}

static st_status recognise_all(st_graph **graph, st_error *error) {
    st_pool scratch = {0};
    st_recognition facts = {*graph, st_find_dependents(&scratch, *graph, 1U << ST_ROLE_PARAMETER),
                            st_find_dependents(&scratch, *graph, ST_ALL_BUT_CONSTANTS)};
    st_status status = facts.trained && facts.varies ? st_supersede(graph, recognise, &facts, error)
                                                     : ST_OUT_OF_MEMORY(error);
    st_pool_release(&scratch);
    return status;
}

/* Simplifying comes before folding, so that equal constants are folded once. */
st_status st_rewrite_training(st_graph **graph, st_rewrites rewrites, st_error *error) {
    if (rewrites.simplify)
        ST_TRY(st_simplify(graph, error));
    if (rewrites.fold)
        ST_TRY(st_fold_constants(graph, error));
    return ST_OK;
}

st_status st_rewrite_forward(st_graph **graph, st_rewrites rewrites, st_error *error) {
    if (rewrites.simplify)
        ST_TRY(st_simplify(graph, error));
    if (rewrites.fuse)
        ST_TRY(recognise_all(graph, error));
    ST_TRY(st_rewrite_training(graph, rewrites, error));
    return st_supersede(graph, NULL, NULL, error); /* drops what the last pass left dead */
}
