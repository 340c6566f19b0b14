/* A list of the cache lines that a matmul needs next, for `multiply` to fetch while it works. */
#pragma once

#include "kernels/cpu/matmul/regions.h"

enum { ST_UPCOMING_CAPACITY = 128 };

typedef struct {
    int count;
    st_lines lines[ST_UPCOMING_CAPACITY];
} st_upcoming;

/* For the step at a block's `row`, which gets the slice `ahead` of A ready. */
void st_upcoming_list(st_upcoming *list, const st_matmul_worker *self, const st_pass *work,
                      int64_t row, st_pass_slice ahead);
