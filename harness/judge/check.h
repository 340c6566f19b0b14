/* The check: whether a plan computes what the reference does, judged by their fingerprints.
 *
 * A fingerprint has a norm and a few random projections for each gradient, by name, or is an object
 * of several such sections, each with a name that reads well before `of "<tensor>"`:
 *
 *   {"gradient": {...}, "update": {...}, ...}
 *
 * Each section has tolerances of its own, which follow from how far runs of the reference differ.
 */
#pragma once

#include "core/base/error.h"

#include <jansson.h>
#include <stdbool.h>

/* No tolerance is below the first. None is above the second, but at a lower precision. */
#define ST_LEAST_TOLERANCE 1e-4
#define ST_MOST_TOLERANCE 0.1

/* The first fingerprint is the reference. The others differ from it by rounding alone, and show the
 * model's own noise. Fails with ST_BAD_INPUT if one is not finite. The caller owns `check`.
 *
 * `rounding` is that of a precision below float32, by which the others' weights were moved; or 0.
 * Such a precision moves some gradients of a deep network by half their norm and others by a
 * hundredth. So each tensor then gets tolerances of its own, and only its norm's has a ceiling. */
st_status st_check_create(const json_t *const *fingerprints, int count, double least_tolerance,
                          double rounding, json_t **check, st_error *error);

typedef enum {
    ST_CHECK_PASSED,
    ST_CHECK_UNSURE, /* beyond the tolerance, but the model's own noise could explain that */
    ST_CHECK_FAILED,
} st_check_outcome;

/* Of the tensor that is furthest beyond its tolerance, or nearest to it. The texts point into the
 * check or the fingerprint. */
typedef struct {
    st_check_outcome outcome;
    /* Relative to the tensor's norm. Infinite, never NaN, if the tensor is not finite or only one
     * side has it. */
    double error;
    double tolerance, noise;
    bool of_norm; /* only the norm is off, which has a tighter tolerance */
    const char *section, *tensor;
} st_check_result;

st_status st_check_apply(const json_t *check, const json_t *fingerprint, st_check_result *result,
                         st_error *error);

enum { ST_CHECK_MESSAGE_BYTES = 768 };

/* Says what is wrong, of a result that has not passed. */
void st_check_explain(const st_check_result *result, char *text, size_t capacity);
