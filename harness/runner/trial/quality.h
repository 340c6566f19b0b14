/* How good a model is after some training: its loss on the validation data. */
#pragma once

#include "harness/runner/trial/executor.h"

/* Trains `execution`'s plan for so many steps, and then runs `validation`, a plan of the same
 * candidate made ST_TO_VALIDATE, whose weights it replaces with the trained ones from the pool. */
st_status st_run_quality(st_pool *pool, const st_execution *execution, int64_t steps,
                         st_plan *validation, double *loss, st_error *error);
