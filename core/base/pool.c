/* A pool is a list of ordinary allocations. Small requests share one, a slab; but not under
 * AddressSanitizer, which then sees the bounds of each. */
#include "core/base/pool.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef __has_feature
#define __has_feature(name) 0 /* NOLINT(*-reserved-*) */
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
enum { SMALL_BYTES = 0 };
#else
enum { SMALL_BYTES = 1024 }; /* anything less comes from a slab */
#endif
enum { FIRST_SLAB_BYTES = 2048, LARGEST_SLAB_BYTES = 64 * 1024 };

typedef struct st_pool_block {
    struct st_pool_block *previous, *next;
    alignas(max_align_t) unsigned char contents[];
} block;

static bool block_bytes(int64_t count, size_t size, size_t *bytes) {
    return count >= 0 && !__builtin_mul_overflow((size_t)count, size, bytes) &&
           !__builtin_add_overflow(*bytes, sizeof(block), bytes) && *bytes <= PTRDIFF_MAX;
}

/* Points the neighbours of a new or moved block at it. */
static void link_block(st_pool *pool, block *linked) {
    if (linked->previous)
        linked->previous->next = linked;
    else
        pool->blocks = linked;
    if (linked->next)
        linked->next->previous = linked;
    else
        pool->oldest = linked;
}

void st_pool_release(st_pool *pool) {
    block *next = pool->blocks;
    *pool = (st_pool){0}; /* first, since the pool itself may lie in one of its blocks */
    while (next) {
        block *released = next;
        next = released->next;
        free(released);
    }
}

void st_pool_adopt(st_pool *pool, st_pool *from) {
    if (!from->blocks)
        return;
    from->oldest->next = pool->blocks;
    if (pool->blocks)
        pool->blocks->previous = from->oldest;
    else
        pool->oldest = from->oldest;
    pool->blocks = from->blocks;
    *from = (st_pool){0};
}

static void *add_block(st_pool *pool, size_t bytes) {
    block *added = calloc(1, bytes);
    if (!added)
        return NULL;
    added->next = pool->blocks;
    link_block(pool, added);
    return added->contents;
}

static bool is_small(size_t bytes_as_a_block) {
    return bytes_as_a_block < sizeof(block) + SMALL_BYTES;
}

static void *take_from_slab(st_pool *pool, size_t wanted) {
    const size_t unit = alignof(max_align_t);
    uint32_t bytes = (uint32_t)(wanted ? (wanted + unit - 1) / unit * unit : unit);
    if (bytes > pool->spare_bytes) {
        uint32_t slab_bytes = pool->slab_bytes ? 2 * pool->slab_bytes : FIRST_SLAB_BYTES;
        slab_bytes = slab_bytes < LARGEST_SLAB_BYTES ? slab_bytes : LARGEST_SLAB_BYTES;
        unsigned char *slab = add_block(pool, sizeof(block) + slab_bytes);
        if (!slab)
            return NULL;
        pool->spare = slab;
        pool->spare_bytes = pool->slab_bytes = slab_bytes;
    }
    pool->spare += bytes;
    pool->spare_bytes -= bytes;
    return pool->spare - bytes;
}

void *st_pool_alloc(st_pool *pool, int64_t count, size_t size) {
    size_t bytes;
    if (!block_bytes(count, size, &bytes))
        return NULL;
    return is_small(bytes) ? take_from_slab(pool, bytes - sizeof(block)) : add_block(pool, bytes);
}

void *st_pool_copy(st_pool *pool, const void *items, int64_t count, size_t size) {
    void *copy = st_pool_alloc(pool, count, size);
    if (copy && count > 0)
        memcpy(copy, items, (size_t)count * size);
    return copy;
}

char *st_pool_text(st_pool *pool, const char *text, size_t length) {
    char *copy = st_pool_alloc(pool, (int64_t)length + 1, 1);
    if (copy && length > 0)
        memcpy(copy, text, length);
    return copy;
}

char *st_pool_format(st_pool *pool, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return NULL;
    char *copy = st_pool_text(pool, text, (size_t)length);
    free(text);
    return copy;
}

static void *resize(st_pool *pool, unsigned char *contents, size_t old_bytes, int64_t count,
                    size_t size) {
    if (!contents || is_small(sizeof(block) + old_bytes)) {
        void *larger = st_pool_alloc(pool, count, size);
        return larger && contents ? memcpy(larger, contents, old_bytes) : larger;
    }
    size_t bytes;
    if (!block_bytes(count, size, &bytes))
        return NULL;
    block *moved = realloc(contents - offsetof(block, contents), bytes);
    if (!moved)
        return NULL;
    link_block(pool, moved);
    return moved->contents;
}

bool st_pool_reserve(st_pool *pool, void *items, int32_t *capacity, int64_t count, size_t size) {
    if (count <= *capacity)
        return true;
    if (count > INT32_MAX / 2)
        return false;
    int64_t wanted = count > 2 * (int64_t)*capacity ? count : 2 * (int64_t)*capacity;
    void *contents;
    memcpy(&contents, items, sizeof contents);
    contents = resize(pool, contents, (size_t)*capacity * size, wanted, size);
    if (!contents)
        return false;
    memcpy(items, &contents, sizeof contents);
    *capacity = (int32_t)wanted;
    return true;
}
