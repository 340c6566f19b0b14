/* Gradient fingerprints. The projections are a count sketch (Charikar, Chen and Farach-Colton,
 * 2002): each element joins one of them, with a random sign, so all cost one addition together. */
#include "harness/runner/trial/fingerprint.h"

#include "core/random.h"
#include "core/text/json.h"

#include <math.h>

enum { BITS_PER_ELEMENT = 4, ELEMENTS_PER_DRAW = 64 / BITS_PER_ELEMENT };
_Static_assert(1 << BITS_PER_ELEMENT == 2 * ST_PROJECTIONS, "an element's bits choose its sum");

static const uint64_t projection_seed = 1;

void st_sketch_add(st_sketch *sketch, int64_t first, int64_t count, const float *values) {
    double squares = 0;
    uint64_t bits = 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t index = (uint64_t)(first + i);
        if (i == 0 || index % ELEMENTS_PER_DRAW == 0)
            bits = st_random_key(projection_seed, index / ELEMENTS_PER_DRAW) >>
                   (index % ELEMENTS_PER_DRAW * BITS_PER_ELEMENT);
        double value = values[i];
        squares += value * value;
        sketch->sums[bits % (2 * ST_PROJECTIONS)] += value;
        bits >>= BITS_PER_ELEMENT;
    }
    sketch->squares += squares;
}

json_t *st_fingerprint_create(const st_program *program, const st_sketch *sketches) {
    json_t *fingerprint = json_object();
    for (int32_t i = 0; i < program->gradients.count; i++) {
        const st_sketch *sketch = &sketches[i];
        json_t *numbers = st_json_append(json_array(), st_json_number(sqrt(sketch->squares)));
        for (int k = 0; k < ST_PROJECTIONS; k++)
            numbers = st_json_append(
                numbers, st_json_number(sketch->sums[k] - sketch->sums[ST_PROJECTIONS + k]));
        json_t *name = st_json_text(program->gradients.items[i].tensor->name);
        fingerprint = st_json_put(fingerprint, json_string_value(name), numbers);
        json_decref(name);
    }
    return fingerprint;
}
