/* --budget: what the user typed, and the bytes that it comes to. */
#pragma once

#include "core/base/error.h"

#include <stdint.h>

typedef enum { ST_BUDGET_DEFAULT, ST_BUDGET_BYTES, ST_BUDGET_PERCENT } st_budget_kind;

typedef struct {
    st_budget_kind kind;
    int64_t bytes;
    double percent;
} st_budget;

/* "1500000", "512MiB" or "60%". Above zero. */
st_status st_budget_parse(const char *text, st_budget *budget, st_error *error);

/* A percentage is of `unconstrained_bytes`, the default candidate's planned peak without a budget.
 * Where the user gave no budget, it is `default_bytes`. It is at least 1. */
int64_t st_budget_resolve(const st_budget *budget, int64_t unconstrained_bytes,
                          int64_t default_bytes);
