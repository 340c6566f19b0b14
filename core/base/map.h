/* A hash map from byte strings to pointers, living in a pool. An empty map is `{0}`. */
#pragma once

#include "core/base/pool.h"

typedef struct {
    struct st_map_entry *entries;
    int64_t count, capacity;
} st_map;

/* NULL if the key is absent. */
void *st_map_find(const st_map *map, const void *key, size_t length);

/* Adds or replaces. The key is not copied. False when memory runs out. */
bool st_map_store(st_pool *pool, st_map *map, const void *key, size_t length, void *value);

/* The same, for keys that are C strings. */
void *st_map_get(const st_map *map, const char *key);
bool st_map_put(st_pool *pool, st_map *map, const char *key, void *value);
