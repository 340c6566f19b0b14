/* The reasons that show in the graph itself. An importer may know better ones. */
#include "suite/untrained.h"

#include "core/base/map.h"
#include "suite/autodiff.h"

const st_untrained_reason_info st_untrained_reasons[ST_UNTRAINED_COUNT] = {
    [ST_UNTRAINED_FROZEN] = {"frozen", "frozen by --freeze or in the file"},
    [ST_UNTRAINED_UNREACHED] = {"no_gradient", "no gradient reaches them"},
    [ST_UNTRAINED_UNUSED] = {"unused", "the output does not use them"},
    [ST_UNTRAINED_STATISTIC] = {"running_statistic", "running statistics of batch norm"},
    [ST_UNTRAINED_BUFFER] = {"buffer", "buffers"},
    [ST_UNTRAINED_CONSTANT] = {"constant", "constants"},
};

/* ST_UNTRAINED_COUNT for what is trained, or is no part of the model. */
static st_untrained_reason reason_of(const st_tensor *leaf, bool reached) {
    switch (leaf->role) {
    case ST_ROLE_PARAMETER:
        return reached ? ST_UNTRAINED_COUNT : ST_UNTRAINED_UNREACHED;
    case ST_ROLE_FROZEN:
        return ST_UNTRAINED_FROZEN;
    case ST_ROLE_STATE:
        return ST_UNTRAINED_STATISTIC;
    case ST_ROLE_CONSTANT:
        return ST_UNTRAINED_CONSTANT;
    default:
        return ST_UNTRAINED_COUNT;
    }
}

static bool add_leaves(st_pool *scratch, st_graph *graph, st_untrained_list *list) {
    bool *reached = ST_NEW(scratch, bool, graph->tensors.count);
    if (!reached)
        return false;
    st_mark_reached(graph, reached);
    st_map listed = {0};
    for (int32_t i = 0; i < list->count; i++)
        if (!st_map_put(scratch, &listed, list->items[i].name, list))
            return false;
    for (int32_t id = 0; id < graph->tensors.count; id++) {
        const st_tensor *leaf = graph->tensors.items[id];
        st_untrained row = {leaf->name, {leaf->dtype, leaf->shape}, reason_of(leaf, reached[id])};
        if (row.name && row.reason != ST_UNTRAINED_COUNT && !st_map_get(&listed, row.name) &&
            !ST_PUSH(&graph->pool, list, row))
            return false;
    }
    return true;
}

st_status st_list_untrained(st_graph *graph, st_untrained_list *list, st_error *error) {
    st_pool scratch = {0};
    bool added = add_leaves(&scratch, graph, list);
    st_pool_release(&scratch);
    return added ? ST_OK : ST_OUT_OF_MEMORY(error);
}
