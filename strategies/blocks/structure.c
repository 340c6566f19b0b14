/* Blocks from structure alone. Cut the spine wherever a single tensor carries everything: between
 * two cuts lies a layer or a residual branch. Those whose operations recur are the units. Where a
 * run of units repeats a pattern, as attention and feed-forward do, each repeat is one block. */
#include "core/base/hash.h"
#include "core/base/map.h"
#include "strategies/blocks/find.h"

enum {
    /* A tensor that outlives this many products is no residual but a side input, such as an
     * encoder's output or a long skip connection, and does not forbid a cut. */
    MAX_RESIDUAL_PRODUCTS = 16,
    MAX_PERIOD = 8,
};

typedef struct {
    int32_t first, end; /* in the spine */
    uint64_t operations;
    int32_t products;
    bool recurs;
} unit;

typedef ST_LIST(unit) unit_list;

/* For each node of the spine, the position of its last reader. */
static int32_t *find_last_readers(st_pool *pool, const st_spine *spine) {
    const st_graph *graph = spine->graph;
    int32_t *source = ST_NEW(pool, int32_t, graph->nodes.count); /* by node id: position + 1 */
    int32_t *last_reader = ST_NEW(pool, int32_t, spine->nodes.count);
    if (!source || !last_reader)
        return NULL;
    for (int32_t n = 0, position = 0; position < spine->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        bool in_spine = node == spine->nodes.items[position];
        for (int i = 0; i < node->input_count; i++) {
            const st_node *producer = node->inputs[i]->producer;
            int32_t from = producer ? source[producer->id] : 0;
            if (from && in_spine)
                last_reader[from - 1] = position;
            else if (from)
                source[n] = from;
        }
        if (in_spine)
            source[n] = ++position;
    }
    return last_reader;
}

/* What follows a unit without any product, such as an activation or a norm, joins it. */
static bool cut_into_units(st_pool *pool, const st_spine *spine, unit_list *units) {
    const int32_t *last_reader = find_last_readers(pool, spine);
    const int32_t *before = spine->products_before;
    if (!last_reader)
        return false;
    unit next = {0};
    int32_t reach = 0; /* the last reader of any node before this one */
    for (int32_t i = 0; i < spine->nodes.count; i++) {
        next.operations = st_hash_integer(next.operations, spine->nodes.items[i]->op);
        if (reach <= i) {
            next.end = i + 1;
            next.products = before[next.end] - before[next.first];
            if (next.products > 0 && !ST_PUSH(pool, units, next))
                return false;
            if (units->count)
                units->items[units->count - 1].end = next.end;
            next = (unit){.first = i + 1};
        }
        if (last_reader[i] > reach && before[last_reader[i]] - before[i] <= MAX_RESIDUAL_PRODUCTS)
            reach = last_reader[i];
    }
    return true;
}

static bool mark_recurring(st_pool *pool, unit_list *units, int products) {
    st_map seen = {0};
    for (int32_t i = 0; i < units->count; i++) {
        unit *this = &units->items[i];
        unit *earlier = st_map_find(&seen, &this->operations, sizeof this->operations);
        if (earlier)
            earlier->recurs = this->recurs = this->products >= products;
        else if (!st_map_store(pool, &seen, &this->operations, sizeof this->operations, this))
            return false;
    }
    return true;
}

static int shortest_period(const unit *run, int32_t count) {
    for (int period = 1; period <= MAX_PERIOD && 2 * period <= count; period++) {
        bool periodic = count % period == 0;
        for (int32_t i = period; periodic && i < count; i++)
            periodic = run[i].operations == run[i - period].operations;
        if (periodic)
            return period;
    }
    return 1;
}

bool st_blocks_from_structure(st_pool *pool, const st_spine *spine, int products,
                              st_model_blocks *blocks) {
    unit_list units = {0};
    if (!cut_into_units(pool, spine, &units) || !mark_recurring(pool, &units, products))
        return false;
    for (int32_t first = 0, end = 0; first < units.count; first = ++end) {
        while (end < units.count && units.items[end].recurs)
            end++;
        int period = shortest_period(&units.items[first], end - first);
        for (int32_t i = first; i < end; i += period)
            if (!st_blocks_add(pool, spine, st_pool_format(pool, "block %d", blocks->count),
                               units.items[i].first, units.items[i + period - 1].end, blocks))
                return false;
    }
    return true;
}
