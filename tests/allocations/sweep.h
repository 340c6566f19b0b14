/* Runs some work again and again, and fails its first, second, third... allocation in turn: once
 * that one alone, and once all from there on. Each run must either end with ST_NO_MEMORY, or give
 * the result that it gives with enough memory. None may leak memory or an open file.
 *
 * That takes quadratic time. So of the allocations that one place in the code makes, only a few
 * are taken, evenly spaced from a seeded start; but all if `test_wants_every_round`. */
#pragma once

#include "core/base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Only `attempt` runs short of memory. It should assert nothing, since asserting allocates. */
typedef struct {
    const char *name;
    void *context;
    st_status (*attempt)(void *context, st_error *error);
    /* Frees what the attempt made, and puts back what it changed. After ST_OK it returns a hash of
     * the result. */
    uint64_t (*conclude)(void *context, st_status status);
    bool within_pools; /* as in "tests/allocations/allocator.h" */
} test_work;

void test_sweep(const test_work *work);

/* For `conclude`: fails the test unless `holds`, and says which allocation is to blame. */
void test_expect(bool holds, const char *otherwise);

/* Of its text. Takes the value, which must not be NULL. */
uint64_t test_hash_json(uint64_t hash, json_t *value);
