/* Makes allocations fail. It stands between our code and malloc, the C library's functions that
 * allocate, jansson's allocator and the pools. A pool's call counts as one allocation, whether or
 * not it needs a new slab: which call does depends on the sizes, so any of them may be the one.
 *
 * What HDF5, libyaml and oneDNN allocate inside themselves is out of scope, and never fails. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Allocations are numbered from 0, and those in [first_failure, end_failure) fail. */
typedef struct {
    int64_t first_failure, end_failure;
    bool within_pools; /* counts what a pool asks of malloc, in place of the pool's own calls */
    void (*observe)(void *observer, const void *call_site); /* of each allocation; or NULL */
    void *observer;
} test_allocator;

void test_allocator_begin(const test_allocator *allocator);

/* Lets all succeed again, and returns how many allocations there were. */
int64_t test_allocator_end(void);

/* How many blocks have been allocated and not freed. Only its changes mean anything. */
int64_t test_allocator_live_blocks(void);

/* Prints the stack of the first allocation that failed since the last beginning. */
void test_allocator_print_failure(void);
