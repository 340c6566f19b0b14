/* The one file that knows xxHash. */
#include "core/base/hash.h"

#include <string.h>
#include <xxhash.h>

uint64_t st_hash(uint64_t seed, const void *bytes, size_t length) {
    return XXH3_64bits_withSeed(bytes, length, seed);
}

uint64_t st_hash_integer(uint64_t seed, int64_t value) {
    return st_hash(seed, &value, sizeof value);
}

uint64_t st_hash_text(uint64_t seed, const char *text) {
    return text ? st_hash(seed, text, strlen(text)) : st_hash(seed, "", 0);
}
