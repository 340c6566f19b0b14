/* Which module of the source model a block is. */
#pragma once

#include "strategies/blocks/blocks.h"
#include "strategies/memory/layout.h"

/* Sets `path` as PyTorch's `named_modules()` has it, or to NULL if the block is no one module. Its
 * forward pass is nodes [first, end). False when memory runs out. */
bool st_block_path(st_pool *pool, const st_layouts *layouts, const st_model_block *block,
                   int32_t first, int32_t end, const char **path);

/* Whether a node's module is that of such a path, or one within it. A node's own path may lack
 * leading parts, so "h.0.dropout" counts as within "transformer.h.0". */
bool st_may_lie_in(const st_node *node, const char *path);
