/* The operands of a call that is being compared: the launches of gpu/vetting.cu. */
#pragma once

#include "kernels/cuda/kernel.h"

/* Starts making the outputs and the workspace NaN, and then giving the inputs seeded values that
 * suit the operation. They are the same each time, however the operands overlap. */
st_status st_vetting_fill(const st_cuda_call *call, st_error *error);

/* An output's elements, with one axis outermost, cut into runs. So an error that keeps to a row, a
 * column, a channel or a head fills whole runs of some axis, and is not drowned by the rest. */
typedef struct {
    int output, axis;
    int64_t slice; /* how many elements have one index along the axis */
    int64_t count, length;
    st_gpu_digest *runs;
} st_digest;

typedef ST_LIST(st_digest) st_cuda_digests;

/* Waits for the GPU, and digests each float output along each of its axes, into the call's pool. */
st_status st_vetting_digest(const st_cuda_call *call, st_cuda_digests *digests, st_error *error);
