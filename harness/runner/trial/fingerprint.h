/* Fingerprints of a step's gradients, which "harness/judge/check.h" compares.
 *
 * A parameter's gradient is reduced to its norm and a few random projections, whose distance from
 * another's estimates that between the gradients themselves. A fingerprint is the JSON object
 *
 *   {"<parameter's name>": [norm, projection, ...], ...} */
#pragma once

#include "core/program.h"
#include "harness/protocol/protocol.h"

#include <jansson.h>

/* Running sums over one gradient. An empty sketch is `{0}`. */
typedef struct {
    double squares;
    double sums[2 * ST_PROJECTIONS]; /* what each projection adds, and what it subtracts */
} st_sketch;

/* Adds elements [first, first + count), in any order. */
void st_sketch_add(st_sketch *sketch, int64_t first, int64_t count, const float *values);

/* From a sketch of each of the program's gradients. NULL when memory runs out. */
json_t *st_fingerprint_create(const st_program *program, const st_sketch *sketches);
