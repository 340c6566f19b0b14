/* The order in which a generated kernel's threads take the elements of its operands. A thread takes
 * packs of `width` elements that are neighbours in the walk, and moves an operand's
 * share of a pack in the widest accesses that its strides and its offset allow. */
#pragma once

#include "kernels/walk.h"

enum { ST_SWEEP_THREADS = 256, ST_SWEEP_MAX_OPERANDS = ST_MAX_OUTPUTS + ST_CHAIN_MAX_INPUTS };

typedef struct {
    int width;
    bool straddles; /* a pack may run past the end of axis 0, so only dense operands are whole */
    int packs_per_thread;
    int64_t blocks;
    st_walk walk;
    /* The outputs, and then the inputs. */
    st_view views[ST_SWEEP_MAX_OPERANDS];
    int access_bytes[ST_SWEEP_MAX_OPERANDS]; /* 0 if its elements are moved one by one */
} st_sweep;

/* Whether the operand's elements follow each other in memory as they do in the walk. */
bool st_sweep_is_dense(const st_sweep *sweep, int operand);

/* All the operands have one shape, which is not empty. */
st_sweep st_sweep_over(const st_operand *outputs, int output_count, const st_operand *inputs,
                       int input_count);
