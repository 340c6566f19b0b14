/* What the user marks with --recompute and --swap. */
#pragma once

#include "strategies/memory/checkpoint/checkpoint.h"
#include "suite/globs.h"

/* Sets `marked`, by tensor id, for the storages that matching nodes of the forward pass fill. */
void st_mark_storages(const st_layouts *layouts, const st_globs *globs, bool *marked);

/* Drops them. Of a block that is marked whole, what leaves it is kept, or else recomputing one
 * block would mean recomputing all those before it. */
st_status st_drop_marked(st_checkpointing *work, const st_globs *globs, st_error *error);
