/* The files of --plan and of `plan -o`, for any runner. */
#pragma once

#include "core/base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* `is_ours` if our own executor is to run it. The caller owns `file`, even if this fails.
 * `budget_bytes` becomes the budget that the plan was made for, or 0. */
st_status st_plan_file_load(const char *path, bool is_ours, json_t **file, int64_t *budget_bytes,
                            st_error *error);

st_status st_plan_file_save(const char *path, json_t *file, int64_t budget_bytes, st_error *error);
