/* A segment tree. A step's level is the sum of what was added to its leaf and to those above. */
#include "strategies/memory/swapping/levels.h"

typedef struct st_levels_node {
    int64_t added;
    int64_t highest; /* of its steps, without what was added above it */
} node;

/* A node, and its steps. */
typedef struct {
    int32_t index, first, end;
} place;

static place half(place whole, int side) {
    int32_t middle = whole.first + (whole.end - whole.first) / 2;
    return (place){2 * whole.index + side, side ? middle : whole.first, side ? whole.end : middle};
}

static void gather(node *nodes, int32_t index) {
    int64_t left = nodes[2 * index].highest, right = nodes[2 * index + 1].highest;
    nodes[index].highest = nodes[index].added + (left > right ? left : right);
}

bool st_levels_init(st_pool *pool, const int64_t *bytes, int32_t steps, st_levels *levels) {
    for (levels->leaves = 1; levels->leaves < steps;)
        levels->leaves *= 2;
    levels->nodes = ST_NEW(pool, node, 2 * (int64_t)levels->leaves);
    if (!levels->nodes)
        return false;
    for (int32_t step = 0; step < steps; step++)
        levels->nodes[levels->leaves + step] = (node){bytes[step], bytes[step]};
    for (int32_t index = levels->leaves - 1; index > 0; index--)
        gather(levels->nodes, index);
    return true;
}

static void add(node *nodes, place at, int32_t first, int32_t end, int64_t bytes) {
    if (end <= at.first || at.end <= first)
        return;
    if (first <= at.first && at.end <= end) {
        nodes[at.index].added += bytes;
        nodes[at.index].highest += bytes;
        return;
    }
    add(nodes, half(at, 0), first, end, bytes);
    add(nodes, half(at, 1), first, end, bytes);
    gather(nodes, at.index);
}

void st_levels_add(st_levels *levels, int32_t first, int32_t end, int64_t bytes) {
    if (first < end)
        add(levels->nodes, (place){1, 0, levels->leaves}, first, end, bytes);
}

int64_t st_levels_at(const st_levels *levels, int32_t step) {
    int64_t bytes = 0;
    for (int32_t index = levels->leaves + step; index > 0; index /= 2)
        bytes += levels->nodes[index].added;
    return bytes;
}

static int32_t last_above(const node *nodes, place at, int32_t first, int32_t end, int64_t bytes) {
    if (end <= at.first || at.end <= first || nodes[at.index].highest <= bytes)
        return first - 1;
    if (at.end - at.first == 1)
        return at.first;
    bytes -= nodes[at.index].added;
    int32_t found = last_above(nodes, half(at, 1), first, end, bytes);
    return found >= first ? found : last_above(nodes, half(at, 0), first, end, bytes);
}

int32_t st_levels_last_above(const st_levels *levels, int32_t first, int32_t end, int64_t bytes) {
    return last_above(levels->nodes, (place){1, 0, levels->leaves}, first, end, bytes);
}
