/* Blocks from module paths. A block is a numbered module, such as "h.3" or "denselayer2", that is
 * not a mere container of other blocks, as a ResNet's "layer1" is, and that has a peer whose path
 * differs in its numbers alone. */
#include "core/base/map.h"
#include "strategies/blocks/find.h"

#include <ctype.h>
#include <string.h>

typedef struct {
    const char *path; /* its first `length` bytes */
    size_t length;
    int32_t first, end; /* in the spine */
} call;

typedef struct {
    st_pool *pool;
    const st_spine *spine;
    int least_products;
    ST_LIST(call) open;  /* the numbered modules around the present node, outermost first */
    ST_LIST(call) found; /* blocks so far, in order */
} finder;

static int32_t products_in(const finder *self, const call *module) {
    return self->spine->products_before[module->end] - self->spine->products_before[module->first];
}

static bool lies_in(const char *path, const call *module) {
    return strncmp(path, module->path, module->length) == 0 &&
           (path[module->length] == '.' || path[module->length] == '\0');
}

/* The innermost open module becomes a block in place of those inside it, unless they are its
 * substance. A lone layer is no block: it has nothing inside to recompute. */
static bool close_innermost(finder *self) {
    call module = self->open.items[--self->open.count];
    int32_t products = products_in(self, &module);
    int32_t inner = self->found.count;
    int32_t inner_products = 0;
    while (inner > 0 && self->found.items[inner - 1].first >= module.first)
        inner_products += products_in(self, &self->found.items[--inner]);
    bool container = self->found.count - inner >= 2 && 2 * inner_products > products;
    bool lone_layer = products == 1 && module.end - module.first <= 2; /* with its bias */
    if (container || lone_layer || products < self->least_products)
        return true;
    self->found.count = inner;
    return ST_PUSH(self->pool, &self->found, module);
}

static bool enter(finder *self, const char *path, int32_t position) {
    while (self->open.count && !lies_in(path, &self->open.items[self->open.count - 1]))
        if (!close_innermost(self))
            return false;
    size_t known = self->open.count ? self->open.items[self->open.count - 1].length : 0;
    for (size_t length = known + 1; path[length - 1]; length++) {
        bool component_ends = path[length] == '.' || path[length] == '\0';
        if (component_ends && isdigit((unsigned char)path[length - 1]) &&
            !ST_PUSH(self->pool, &self->open, (call){path, length, position, position}))
            return false;
    }
    for (int32_t i = 0; i < self->open.count; i++)
        self->open.items[i].end = position + 1;
    return true;
}

/* How many of the blocks found share this one's path, apart from its numbers. */
static int32_t *peer_count(st_pool *pool, st_map *counts, const call *module) {
    char *pattern = st_pool_text(pool, module->path, module->length);
    if (!pattern)
        return NULL;
    size_t length = 0;
    for (size_t i = 0; i < module->length; i++)
        if (!isdigit((unsigned char)module->path[i]))
            pattern[length++] = module->path[i];
    int32_t *count = st_map_find(counts, pattern, length);
    if (count)
        return count;
    count = ST_NEW(pool, int32_t, 1);
    return count && st_map_store(pool, counts, pattern, length, count) ? count : NULL;
}

static bool keep_those_with_peers(finder *self, st_model_blocks *blocks) {
    st_map counts = {0};
    int32_t **peers = ST_NEW(self->pool, int32_t *, self->found.count);
    if (!peers)
        return false;
    for (int32_t i = 0; i < self->found.count; i++) {
        peers[i] = peer_count(self->pool, &counts, &self->found.items[i]);
        if (!peers[i])
            return false;
        ++*peers[i];
    }
    for (int32_t i = 0; i < self->found.count; i++) {
        const call *module = &self->found.items[i];
        if (*peers[i] >= 2 && !st_blocks_add(self->pool, self->spine,
                                             st_pool_text(self->pool, module->path, module->length),
                                             module->first, module->end, blocks))
            return false;
    }
    return true;
}

bool st_blocks_from_modules(st_pool *pool, const st_spine *spine, int products,
                            st_model_blocks *blocks) {
    finder self = {.pool = pool, .spine = spine, .least_products = products};
    for (int32_t i = 0; i < spine->nodes.count; i++) {
        /* Exporters leave some nodes without a path, so an empty one ends no module. */
        const char *path = spine->nodes.items[i]->origin.module;
        if (*path && !enter(&self, path, i))
            return false;
    }
    return enter(&self, "", spine->nodes.count) && keep_those_with_peers(&self, blocks);
}
