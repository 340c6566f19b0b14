/* One pass of a matmul: a part of B is packed, stays in the second-level cache, and meets a block's
 * rows of A a step at a time. */
#pragma once

#include "kernels/cpu/matmul/regions.h"

void st_pass_run(const st_matmul_worker *self, const st_pass *work);

/* Takes a region's complete sums through the epilogue, or else straight to C. Its rows are no
 * longer than a tile. */
void st_pass_finish(const st_matmul_worker *self, const st_region *region, st_block sums);
