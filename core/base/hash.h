/* Running 64-bit hashes (XXH3), for maps, checksums and fingerprints. Files store them, so the
 * values must never change. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t st_hash(uint64_t seed, const void *bytes, size_t length);
uint64_t st_hash_integer(uint64_t seed, int64_t value);
uint64_t st_hash_text(uint64_t seed, const char *text); /* NULL counts as "" */
