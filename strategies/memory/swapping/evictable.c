/* Branch and bound in a binary tree, whose nodes hold the best of each field below them. */
#include "strategies/memory/swapping/evictable.h"

#include <math.h>

bool st_evictables_init(st_pool *pool, int32_t count, st_evictables *set) {
    for (set->leaves = 1; set->leaves < count;)
        set->leaves *= 2;
    set->nodes = ST_NEW(pool, st_evictable, 2 * (int64_t)set->leaves);
    return set->nodes != NULL;
}

static st_evictable best_of_both(st_evictable a, st_evictable b) {
    if (a.bytes == 0 || b.bytes == 0)
        return a.bytes ? a : b;
    return (st_evictable){a.hidden_from < b.hidden_from ? a.hidden_from : b.hidden_from,
                          a.hidden_to > b.hidden_to ? a.hidden_to : b.hidden_to,
                          a.bytes > b.bytes ? a.bytes : b.bytes};
}

void st_evictables_put(st_evictables *set, int32_t number, st_evictable buffer) {
    set->nodes[set->leaves + number] = buffer;
    for (int32_t index = (set->leaves + number) / 2; index > 0; index /= 2)
        set->nodes[index] = best_of_both(set->nodes[2 * index], set->nodes[2 * index + 1]);
}

typedef struct {
    const st_evictables *set;
    double start, end;
    double least_cost;
    int32_t best;
} search;

static void visit(search *self, int32_t index) {
    const st_evictable *node = &self->set->nodes[index];
    if (node->bytes == 0)
        return;
    double stall = fmax(node->hidden_from - self->start, 0) + fmax(self->end - node->hidden_to, 0);
    double cost = stall / (double)node->bytes;
    if (cost >= self->least_cost)
        return;
    if (index >= self->set->leaves) {
        self->least_cost = cost;
        self->best = index - self->set->leaves;
        return;
    }
    visit(self, 2 * index + 1);
    visit(self, 2 * index);
}

int32_t st_evictables_best(const st_evictables *set, double start, double end) {
    search self = {set, start, end, INFINITY, -1};
    visit(&self, 1);
    return self.best;
}
