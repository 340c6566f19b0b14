/* The autodiff log, which tells the user what a plan keeps, recomputes and runs. Each level adds to
 * the one before. */
#pragma once

#include "harness/settings/settings.h"
#include "strategies/plan.h"

#include <stdio.h>

/* `{0}` is disabled. */
typedef struct {
    st_log_level level;
    FILE *stream;
    const st_plan *plan;
    const st_target *target;
} st_log;

/* Appends to the file, or with NULL writes to standard error. */
st_status st_log_open(st_log_level level, const char *path, const st_plan *plan,
                      const st_target *target, st_log *log, st_error *error);
/* Fails if anything could not be written. */
st_status st_log_close(st_log *log, st_error *error);

/* basic: the size of the backward graph and the checkpoint strategy. Passes count from 1. */
void st_log_forward_pass(const st_log *log, int64_t number);

/* medium: each tensor that is kept for the backward pass, swapped or recomputed. */
st_status st_log_tensors(const st_log *log, st_error *error);

/* full: an instruction that is about to run, and its kernel if the device has several. `context` is
 * the log. */
void st_log_instruction(void *context, const st_instruction *instruction);
