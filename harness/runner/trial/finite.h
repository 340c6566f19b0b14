/* Finds weights that have become NaN or infinite, which a finite loss does not rule out. */
#pragma once

#include "harness/runner/trial/executor.h"

/* Sets `found` to the first such parameter or running statistic on this device, or to NULL. */
st_status st_find_non_finite(st_executor *executor, const st_program *program,
                             const st_tensor **found, st_error *error);

/* Whether it is a parameter or a running statistic, which --save-weights saves. */
bool st_is_learnt(const st_tensor *leaf);
