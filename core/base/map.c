/* Open addressing with linear probing, at most half full. */
#include "core/base/map.h"

#include "core/base/hash.h"

#include <string.h>

typedef struct st_map_entry {
    const void *key; /* NULL in an empty slot */
    size_t length;
    void *value;
} entry;

static entry *slot_for(const st_map *map, const void *key, size_t length) {
    uint64_t mask = (uint64_t)map->capacity - 1;
    for (uint64_t i = st_hash(0, key, length);; i++) {
        entry *slot = &map->entries[i & mask];
        if (!slot->key || (slot->length == length && memcmp(slot->key, key, length) == 0))
            return slot;
    }
}

static bool grow(st_pool *pool, st_map *map) {
    st_map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
    grown.entries = ST_NEW(pool, entry, grown.capacity);
    if (!grown.entries)
        return false;
    for (int64_t i = 0; i < map->capacity; i++)
        if (map->entries[i].key)
            *slot_for(&grown, map->entries[i].key, map->entries[i].length) = map->entries[i];
    *map = grown;
    return true;
}

void *st_map_find(const st_map *map, const void *key, size_t length) {
    return map->count ? slot_for(map, key, length)->value : NULL;
}

bool st_map_store(st_pool *pool, st_map *map, const void *key, size_t length, void *value) {
    if (2 * (map->count + 1) > map->capacity && !grow(pool, map))
        return false;
    entry *slot = slot_for(map, key, length);
    map->count += !slot->key;
    *slot = (entry){key, length, value};
    return true;
}

void *st_map_get(const st_map *map, const char *key) {
    return st_map_find(map, key, strlen(key));
}

bool st_map_put(st_pool *pool, st_map *map, const char *key, void *value) {
    return st_map_store(pool, map, key, strlen(key), value);
}
