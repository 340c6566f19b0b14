/* A specimen: one call of a step as a program of its own, with operands that it can work on. Its
 * arena holds the call's operands and workspace, and nothing else. */
#pragma once

#include "kernels/device.h"

/* It points into itself, so it must stay where it is made. */
typedef struct {
    st_program program;
    st_instruction calls[2]; /* the last is the one to time; one before it makes its inputs */
    st_buffer everything;
    st_tensor leaf;
} st_specimen;

/* Operands that share a buffer in `call` overlap in the same way here. */
st_status st_specimen_make(st_pool *pool, const st_target *target, const st_instruction *call,
                           st_specimen *specimen, st_error *error);

/* Writes the inputs of a loaded specimen: indices in range, and floats that are normal and
 * positive. `again` writes only what a run has overwritten. */
st_status st_specimen_fill(const st_specimen *specimen, st_device *device, bool again,
                           st_error *error);
