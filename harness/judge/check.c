/* A check is {"fingerprint": the reference's, "noise": {section: [distance, norm]}, "least": x}.
 * At a lower precision it also has "rounding", and "noises": {section: {tensor: [distance, norm]}}.
 */
#include "harness/judge/check.h"

#include "core/text/json.h"
#include "harness/protocol/protocol.h"

#include <math.h>

/* Honest rounding differs by model, from 1e-6 on a transformer to 1e-2 on a ResNet, where it flips
 * a few ReLUs. A tolerance is `margin` times the noise, and of no use below `least_margin` times.
 */
static const double margin = 5, least_margin = 2;

/* Flips turn a gradient but hardly stretch it, so its norm is held up to this much tighter. */
static const double norm_sharpness = 10;

/* Some true gradients are zero, such as that of a bias before a norm, and hold only rounding. */
static const double least_share_of_norm = 1e-3;

/* At a lower precision. A norm's noise is one number from a few runs and may be small by chance, so
 * it is taken as no less than a share of the distance's. Below the ceiling, a gradient that is
 * missing or counted twice still shows. A true zero holds a few roundings of the whole. */
static const double own_margin = 4, least_share_of_distance = 1.0 / 8, most_norm_tolerance = 0.5;
static const double roundings_in_zero = 2.5;

static const char only_section[] = "gradient";

typedef struct {
    double norm;
    double projections[ST_PROJECTIONS];
} entry;

/* How far two tensors lie apart, and how far their norms do. */
enum { DISTANCE, NORM, MEASURES };

typedef struct {
    double error[MEASURES];
    const char *tensor[MEASURES];
} difference;

/* A new reference to the fingerprint as an object of sections. NULL when memory runs out. */
static json_t *sections_of(const json_t *fingerprint) {
    const json_t *first = json_object_iter_value(json_object_iter((json_t *)fingerprint));
    return json_is_object(first) ? json_incref((json_t *)fingerprint)
                                 : json_pack("{sO?}", only_section, fingerprint);
}

static bool read_entry(const json_t *numbers, entry *read) {
    for (size_t k = 0; k < ST_PROJECTIONS; k++)
        if (!st_json_read_number(json_array_get(numbers, k + 1), &read->projections[k]))
            return false;
    return st_json_read_number(json_array_get(numbers, 0), &read->norm);
}

/* Whether it is well formed and finite. */
static st_status check_section(const char *section, const json_t *tensors, st_error *error) {
    if (json_object_size(tensors) == 0)
        return ST_FAIL(error, ST_FAILED, "the reference's fingerprint is missing");
    const char *name = NULL;
    json_t *numbers = NULL;
    json_object_foreach ((json_t *)tensors, name, numbers) {
        entry read;
        if (!read_entry(numbers, &read))
            return ST_FAIL(error, ST_FAILED, "the fingerprint of \"%s\" is malformed", name);
        if (!isfinite(read.norm))
            return ST_FAIL(
                error, ST_BAD_INPUT,
                "the model's own %s of \"%s\" is not finite, so no plan can be checked; "
                "check the weights, and give real inputs (to steptune's own executor, with --data)",
                section, name);
    }
    return ST_OK;
}

static double rounding_of(const json_t *check) {
    return json_number_value(json_object_get(check, "rounding"));
}

static double whole_norm(const json_t *reference) {
    double norm = 0;
    const char *name = NULL;
    json_t *numbers = NULL;
    json_object_foreach ((json_t *)reference, name, numbers)
        norm = hypot(norm, json_number_value(json_array_get(numbers, 0)));
    return norm;
}

static void measure(const json_t *expected_numbers, const json_t *actual_numbers,
                    double least_scale, double errors[MEASURES]) {
    entry expected;
    entry actual;
    errors[DISTANCE] = errors[NORM] = INFINITY;
    if (!read_entry(expected_numbers, &expected) || !read_entry(actual_numbers, &actual))
        return;
    double distance = 0;
    for (int k = 0; k < ST_PROJECTIONS; k++)
        distance = hypot(distance, actual.projections[k] - expected.projections[k]);
    if (!isfinite(distance) || !isfinite(actual.norm))
        return;
    errors[NORM] = fabs(actual.norm - expected.norm);
    errors[DISTANCE] = fmax(distance, errors[NORM]);
    for (int m = 0; m < MEASURES; m++)
        errors[m] = errors[m] == 0 ? 0 : errors[m] / fmax(expected.norm, least_scale);
}

static double least_scale_of(const json_t *reference, double rounding) {
    return fmax(least_share_of_norm, roundings_in_zero * rounding) * whole_norm(reference);
}

static difference compare(const json_t *reference, const json_t *tensors, double rounding) {
    double least_scale = least_scale_of(reference, rounding);
    difference worst = {.tensor = {"", ""}};
    const char *name = NULL;
    json_t *numbers = NULL;
    json_object_foreach ((json_t *)tensors, name, numbers) {
        if (!json_object_get(reference, name))
            return (difference){{INFINITY, INFINITY}, {name, name}};
    }
    json_object_foreach ((json_t *)reference, name, numbers) {
        double errors[MEASURES];
        measure(numbers, json_object_get(tensors, name), least_scale, errors);
        for (int m = 0; m < MEASURES; m++) {
            worst.tensor[m] = errors[m] > worst.error[m] ? name : worst.tensor[m];
            worst.error[m] = fmax(worst.error[m], errors[m]);
        }
    }
    return worst;
}

static bool raise_noise(json_t *noises, const char *name, const double errors[MEASURES]) {
    double most[MEASURES];
    for (size_t m = 0; m < MEASURES; m++)
        most[m] =
            fmax(errors[m], json_number_value(json_array_get(json_object_get(noises, name), m)));
    return json_object_set_new(noises, name, json_pack("[ff]", most[DISTANCE], most[NORM])) == 0;
}

static bool raise_own_noises(json_t *check, const char *section, const json_t *reference,
                             const json_t *tensors) {
    json_t *by_section = json_object_get(check, "noises"), *numbers = NULL;
    bool ok = json_object_get(by_section, section) ||
              json_object_set_new(by_section, section, json_object()) == 0;
    double least_scale = least_scale_of(reference, rounding_of(check));
    const char *name = NULL;
    json_object_foreach ((json_t *)reference, name, numbers) {
        double errors[MEASURES];
        measure(numbers, json_object_get(tensors, name), least_scale, errors);
        ok = ok && raise_noise(json_object_get(by_section, section), name, errors);
    }
    return ok;
}

static st_status add_noise(json_t *check, const json_t *run, st_error *error) {
    const json_t *reference = json_object_get(check, "fingerprint");
    const char *section = NULL;
    json_t *tensors = NULL;
    json_object_foreach ((json_t *)reference, section, tensors) {
        ST_TRY(check_section(section, json_object_get(run, section), error));
        difference change = compare(tensors, json_object_get(run, section), rounding_of(check));
        if (!isfinite(change.error[DISTANCE]))
            return ST_FAIL(error, ST_FAILED,
                           "runs of the reference have nothing in common for the %s of \"%s\", so "
                           "no plan can be checked",
                           section, change.tensor[DISTANCE]);
        if (!raise_noise(json_object_get(check, "noise"), section, change.error) ||
            (rounding_of(check) > 0 &&
             !raise_own_noises(check, section, tensors, json_object_get(run, section))))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

/* Any plan, right or wrong, would agree with a reference of zeros. */
static st_status refuse_zeros(const json_t *sections, st_error *error) {
    const char *section = NULL;
    json_t *tensors = NULL;
    json_object_foreach ((json_t *)sections, section, tensors) {
        if (whole_norm(tensors) > 0)
            return ST_OK;
    }
    return ST_FAIL(error, ST_BAD_INPUT,
                   "every gradient of the first step is zero, so no plan can be checked; start the "
                   "data with samples that have targets, and check the weights");
}

st_status st_check_create(const json_t *const *fingerprints, int count, double least_tolerance,
                          double rounding, json_t **check, st_error *error) {
    json_t *made = json_pack("{so s{} s{} sf sf}", "fingerprint", sections_of(fingerprints[0]),
                             "noise", "noises", "rounding", rounding, "least",
                             fmin(fmax(least_tolerance, ST_LEAST_TOLERANCE), ST_MOST_TOLERANCE));
    st_status status = made ? ST_OK : ST_OUT_OF_MEMORY(error);
    for (int i = 0; status == ST_OK && i < count; i++) {
        json_t *run = sections_of(fingerprints[i]);
        status = run ? add_noise(made, run, error) : ST_OUT_OF_MEMORY(error);
        json_decref(run);
    }
    if (status == ST_OK)
        status = refuse_zeros(json_object_get(made, "fingerprint"), error);
    if (status == ST_OK)
        *check = made;
    else
        json_decref(made);
    return status;
}

/* Where the noise would call for a tolerance that lets real faults through, it gives none: only a
 * plan that agrees as closely as on a steady model passes. */
static double tolerance_for(double noise, double least) {
    return least_margin * noise > ST_MOST_TOLERANCE
               ? least
               : fmax(least, fmin(margin * noise, ST_MOST_TOLERANCE));
}

static st_check_result judge_section(const char *section, difference found, const json_t *noises,
                                     double least) {
    double noise = json_number_value(json_array_get(noises, DISTANCE));
    st_check_result result = {
        ST_CHECK_PASSED, found.error[DISTANCE], tolerance_for(noise, least), noise, false,
        section,         found.tensor[DISTANCE]};
    if (result.error <= result.tolerance) {
        double own = json_number_value(json_array_get(noises, NORM));
        double tolerance = fmax(result.tolerance / norm_sharpness, tolerance_for(own, least));
        if (found.error[NORM] <= tolerance)
            return result;
        result = (st_check_result){ST_CHECK_FAILED, found.error[NORM], tolerance, own, true,
                                   section,         found.tensor[NORM]};
    }
    result.outcome = result.error <= margin * result.noise ? ST_CHECK_UNSURE : ST_CHECK_FAILED;
    return result;
}

static bool is_worse(const st_check_result *a, const st_check_result *b) {
    return a->outcome != b->outcome ? a->outcome > b->outcome
                                    : a->error * b->tolerance > b->error * a->tolerance;
}

static st_check_result judge_tensor(const double errors[MEASURES], const json_t *noises,
                                    double least) {
    double noise = json_number_value(json_array_get(noises, DISTANCE));
    st_check_result result = {ST_CHECK_PASSED, errors[DISTANCE], fmax(least, own_margin * noise),
                              .noise = noise};
    if (result.error > result.tolerance) {
        result.outcome = ST_CHECK_FAILED;
        return result;
    }
    noise = fmax(json_number_value(json_array_get(noises, NORM)), least_share_of_distance * noise);
    double tolerance = fmax(least, fmin(own_margin * noise, most_norm_tolerance));
    if (errors[NORM] <= tolerance)
        return result;
    return (st_check_result){errors[NORM] <= own_margin * noise ? ST_CHECK_UNSURE : ST_CHECK_FAILED,
                             errors[NORM], tolerance, noise, .of_norm = true};
}

static st_check_result judge_tensors(const json_t *check, const char *section,
                                     const json_t *tensors, double least) {
    json_t *reference = json_object_get(json_object_get(check, "fingerprint"), section),
           *numbers = NULL;
    const json_t *noises = json_object_get(json_object_get(check, "noises"), section);
    double least_scale = least_scale_of(reference, rounding_of(check));
    st_check_result worst = {0};
    const char *name = NULL;
    json_object_foreach (reference, name, numbers) {
        double errors[MEASURES];
        measure(numbers, json_object_get(tensors, name), least_scale, errors);
        st_check_result own = judge_tensor(errors, json_object_get(noises, name), least);
        own.section = section;
        own.tensor = name;
        if (!worst.tensor || is_worse(&own, &worst))
            worst = own;
    }
    return worst;
}

st_status st_check_apply(const json_t *check, const json_t *fingerprint, st_check_result *result,
                         st_error *error) {
    const json_t *reference = json_object_get(check, "fingerprint");
    double least = json_number_value(json_object_get(check, "least"));
    if (json_object_size(reference) == 0 || least <= 0)
        return ST_FAIL(error, ST_FAILED, "the check is malformed");
    json_t *sections = sections_of(fingerprint), *tensors = NULL;
    if (!sections)
        return ST_OUT_OF_MEMORY(error);
    const char *section = NULL;
    *result = (st_check_result){0};
    json_object_foreach ((json_t *)reference, section, tensors) {
        const json_t *actual = json_object_get(sections, section);
        difference found = compare(tensors, actual, rounding_of(check));
        st_check_result own =
            rounding_of(check) > 0 && isfinite(found.error[DISTANCE])
                ? judge_tensors(check, section, actual, least)
                : judge_section(section, found,
                                json_object_get(json_object_get(check, "noise"), section), least);
        if (!result->section || is_worse(&own, result))
            *result = own;
    }
    json_decref(sections);
    return ST_OK;
}

void st_check_explain(const st_check_result *result, char *text, size_t capacity) {
    const char *what = result->of_norm ? "the norm of " : "";
    if (!isfinite(result->error))
        snprintf(text, capacity,
                 "the %.100s of \"%.400s\" is not finite, is missing, or should not be there",
                 result->section, result->tensor);
    else if (result->outcome == ST_CHECK_UNSURE)
        snprintf(text, capacity,
                 "the check cannot tell whether it is right: %sthe %.100s of \"%.400s\" is off by "
                 "%.2g, but rounding alone moves this model's by %.2g",
                 what, result->section, result->tensor, result->error, result->noise);
    else
        snprintf(text, capacity, "%sthe %.100s of \"%.400s\" is off by %.2g; the tolerance is %.2g",
                 what, result->section, result->tensor, result->error, result->tolerance);
}
