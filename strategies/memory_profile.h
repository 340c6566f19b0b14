/* What a plan's memory holds in the course of a step, in a size that does not grow with the model.
 * docs/reference/plans.md describes the JSON. */
#pragma once

#include "core/program.h"

#include <jansson.h>

/* NULL when memory runs out. */
json_t *st_memory_profile(const st_program *program);
