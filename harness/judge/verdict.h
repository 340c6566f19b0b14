/* The one place where a plan or a trial is held to its budget, and a trial to the reference's
 * gradients. The rank whose runner replied does it, so that rank 0 has none of this work. */
#pragma once

#include "core/base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const json_t *check;   /* from "harness/judge/check.h", or NULL */
    int64_t budget_bytes;  /* or 0 */
    bool has_arena;        /* the runner holds what it planned, and no more */
    bool must_stay_finite; /* of a trial's losses */
} st_standards;

/* Takes a complete reply to `plan` or `trial` that is no error, and changes its verdict if it falls
 * short. A checked trial gives up its fingerprint for "gradient_error" and "gradient_tolerance". */
st_status st_judge(const st_standards *standards, json_t *reply, st_error *error);
