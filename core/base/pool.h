/* Host memory that is freed all at once, and lists that grow in it. A function with several
 * allocations takes a pool and may then return from anywhere. */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ST_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* An empty pool is `{0}`. */
typedef struct {
    struct st_pool_block *blocks, *oldest;
    unsigned char *spare; /* the unused end of the latest slab */
    uint32_t spare_bytes, slab_bytes;
} st_pool;

/* Frees everything, and leaves the pool empty and usable. */
void st_pool_release(st_pool *pool);

/* Moves everything in `from` to `pool`. */
void st_pool_adopt(st_pool *pool, st_pool *from);

/* All of these return NULL when memory runs out, and never otherwise. */
void *st_pool_alloc(st_pool *pool, int64_t count, size_t size); /* zeroed */
void *st_pool_copy(st_pool *pool, const void *items, int64_t count, size_t size);
char *st_pool_text(st_pool *pool, const char *text, size_t length); /* adds the terminator */
char *st_pool_format(st_pool *pool, const char *format, ...) ST_PRINTF(2);

#define ST_NEW(pool, type, count) ((type *)st_pool_alloc(pool, count, sizeof(type)))

/* An empty list is `{0}`. It must always grow in the same pool, and growing moves `items`. */
#define ST_LIST(type)                                                                              \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        int32_t count, capacity;                                                                   \
    }

typedef ST_LIST(const char *) st_texts;

/* Appends a value; false when memory runs out. Evaluates `list` more than once. */
#define ST_PUSH(pool, list, ...)                                                                   \
    (st_pool_reserve(pool, &(list)->items, &(list)->capacity, (int64_t)(list)->count + 1,          \
                     sizeof(__typeof__(*(list)->items)))                                           \
         ? ((list)->items[(list)->count] = (__VA_ARGS__), (list)->count++, true)                   \
         : false)

/* Makes room for `count` items. `items` is the address of the list's pointer. */
bool st_pool_reserve(st_pool *pool, void *items, int32_t *capacity, int64_t count, size_t size);
