/* The part of `inspect` that tells what is trained, what is not, and why. */
#pragma once

#include "suite/workload.h"

#include <jansson.h>

/* The keys "parameter_count", "parameters" and "untrained". NULL when memory runs out. */
json_t *st_inventory_to_json(const st_workload *workload);

/* Names that differ only in numbers share a row, as in "blocks.*.weight". */
st_status st_inventory_print(const st_workload *workload, st_error *error);

/* The keys "type" and "shape". */
json_t *st_type_to_json(st_type type);
