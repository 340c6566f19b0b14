/* Fingerprints of made-up gradients, whose true distances are known. */
#include "harness/runner/trial/fingerprint.h"
#include "core/random.h"
#include "harness/judge/check.h"
#include "tests/support/test.h"

#include <math.h>

enum { LENGTH = 1000 };

typedef struct {
    float weight[LENGTH], bias[LENGTH];
} gradients;

/* The weight's norm is about 32. The bias's true gradient is zero, so it holds only rounding. */
static gradients sample(void) {
    gradients values;
    for (uint64_t i = 0; i < LENGTH; i++) {
        values.weight[i] = st_random_normal(1, i);
        values.bias[i] = 1e-9F * st_random_normal(2, i);
    }
    return values;
}

static json_t *fingerprint_of(const gradients *values) {
    st_tensor weight = {.name = "weight"};
    st_tensor bias = {.name = "bias"};
    st_binding bindings[] = {{.tensor = &weight}, {.tensor = &bias}};
    st_program program = {.gradients = {.items = bindings, .count = 2}};
    st_sketch sketches[2] = {0};
    st_sketch_add(&sketches[0], 0, LENGTH, values->weight);
    st_sketch_add(&sketches[1], 0, LENGTH, values->bias);
    return st_fingerprint_create(&program, sketches);
}

static st_status make_check(const gradients *noisy, json_t **check, st_error *error) {
    gradients reference = sample();
    json_t *fingerprints[] = {fingerprint_of(&reference), fingerprint_of(noisy)};
    st_status status = st_check_create((const json_t *const *)fingerprints, 2, 0, 0, check, error);
    json_decref(fingerprints[0]);
    json_decref(fingerprints[1]);
    return status;
}

/* Against the sample, with `noisy` for another run of it. Takes the fingerprint. */
static st_check_result judge(const gradients *noisy, json_t *fingerprint, const char *worst) {
    st_error error;
    json_t *check = NULL;
    ASSERT_OK(make_check(noisy, &check, &error));
    st_check_result result;
    ASSERT_OK(st_check_apply(check, fingerprint, &result, &error));
    ck_assert_str_eq(result.tensor, worst);
    json_decref(check);
    json_decref(fingerprint);
    return result;
}

static double error_of(json_t *fingerprint, const char *worst) {
    gradients reference = sample();
    st_check_result result = judge(&reference, fingerprint, worst);
    ck_assert_double_eq(result.tolerance, 1e-4);
    return result.error;
}

static double norm(const float *values) {
    double squares = 0;
    for (int i = 0; i < LENGTH; i++)
        squares += (double)values[i] * values[i];
    return sqrt(squares);
}

TEST(a_sketch_does_not_depend_on_how_the_gradient_is_cut) {
    gradients values = sample();
    st_sketch whole = {0};
    st_sketch pieces = {0};
    st_sketch_add(&whole, 0, LENGTH, values.weight);
    st_sketch_add(&pieces, 37, LENGTH - 37, values.weight + 37);
    st_sketch_add(&pieces, 0, 37, values.weight);
    ck_assert_double_eq_tol(sqrt(pieces.squares), norm(values.weight), 1e-9);
    for (int k = 0; k < 2 * ST_PROJECTIONS; k++)
        ck_assert_double_eq_tol(whole.sums[k], pieces.sums[k], 1e-9);
}

TEST_EACH(one_wrong_element_shows_at_its_true_size, 10) {
    gradients values = sample();
    double expected = 0.5 / norm(values.weight);
    values.weight[iteration * 101] += 0.5F;
    ck_assert_double_eq_tol(error_of(fingerprint_of(&values), "weight"), expected, 1e-6);
}

TEST(elements_in_the_wrong_order_show_although_the_norm_is_right) {
    gradients values = sample();
    gradients reversed = values;
    for (int i = 0; i < LENGTH; i++)
        reversed.weight[i] = values.weight[LENGTH - 1 - i];
    ck_assert_double_eq_tol(error_of(fingerprint_of(&reversed), "weight"), sqrt(2), 0.9);
}

TEST(rounding_in_a_zero_gradient_is_measured_against_the_whole) {
    gradients values = sample();
    memset(values.bias, 0, sizeof values.bias);
    ck_assert_double_lt(error_of(fingerprint_of(&values), "bias"), 1e-5);
}

TEST_EACH(a_gradient_that_is_not_finite_is_infinitely_wrong, 2) {
    gradients values = sample();
    values.bias[3] = iteration ? NAN : -INFINITY;
    ck_assert_double_infinite(error_of(fingerprint_of(&values), "bias"));
}

TEST(a_missing_or_surplus_gradient_is_infinitely_wrong) {
    gradients values = sample();
    json_t *fingerprint = fingerprint_of(&values);
    json_object_del(fingerprint, "bias");
    ck_assert_double_infinite(error_of(fingerprint, "bias"));
    fingerprint = fingerprint_of(&values);
    json_object_set(fingerprint, "other", json_object_get(fingerprint, "bias"));
    ck_assert_double_infinite(error_of(fingerprint, "other"));
}

/* The sample, with its weight turned by that share of its norm, which stays all but the same. */
static gradients turned(double share) {
    gradients values = sample();
    values.weight[0] += (float)(share * norm(values.weight));
    return values;
}

static const struct {
    double noise, error, tolerance;
    st_check_outcome outcome;
} judgements[] = {
    {0.008, 0.039, 0.04, ST_CHECK_PASSED}, {0.008, 0.041, 0.04, ST_CHECK_FAILED},
    {0.04, 0.099, 0.1, ST_CHECK_PASSED},   {0.04, 0.11, 0.1, ST_CHECK_UNSURE},
    {0.04, 0.21, 0.1, ST_CHECK_FAILED},    {1, 5e-5, 1e-4, ST_CHECK_PASSED},
    {1, 0.01, 1e-4, ST_CHECK_UNSURE},
};

TEST_EACH(the_tolerance_is_five_times_the_noise_but_has_a_ceiling, ST_COUNT(judgements)) {
    gradients noisy = turned(judgements[iteration].noise);
    gradients values = turned(judgements[iteration].error);
    st_check_result result = judge(&noisy, fingerprint_of(&values), "weight");
    ck_assert_double_eq_tol(result.tolerance, judgements[iteration].tolerance, 1e-6);
    ck_assert_int_eq(result.outcome, judgements[iteration].outcome);
}

TEST(a_wrong_scale_shows_through_the_noise_of_a_touchy_model) {
    gradients noisy = turned(0.01), values = sample();
    for (int i = 0; i < LENGTH; i++)
        values.weight[i] *= 1.01F;
    st_check_result result = judge(&noisy, fingerprint_of(&values), "weight");
    ck_assert_int_eq(result.outcome, ST_CHECK_FAILED);
    ck_assert(result.of_norm);
    ck_assert_double_eq_tol(result.error, 0.01, 1e-6);
}

static json_t *in_sections(double gradient_share, double update_share) {
    gradients gradient = turned(gradient_share), update = turned(update_share);
    return json_pack("{so so}", "gradient", fingerprint_of(&gradient), "update",
                     fingerprint_of(&update));
}

TEST(each_section_has_a_tolerance_of_its_own) {
    st_error error;
    json_t *runs[] = {in_sections(0, 0), in_sections(0.01, 0)}, *trial = in_sections(0.02, 0.001),
           *check = NULL;
    ASSERT_OK(st_check_create((const json_t *const *)runs, 2, 0, 0, &check, &error));
    st_check_result result;
    ASSERT_OK(st_check_apply(check, trial, &result, &error));
    char why[ST_CHECK_MESSAGE_BYTES];
    st_check_explain(&result, why, sizeof why);
    ck_assert_str_eq(why, "the update of \"weight\" is off by 0.001; the tolerance is 0.0001");
    json_object_del(trial, "gradient");
    ASSERT_OK(st_check_apply(check, trial, &result, &error));
    ck_assert_double_infinite(result.error);
    json_decref(runs[0]);
    json_decref(runs[1]);
    json_decref(trial);
    json_decref(check);
}

TEST(a_reference_that_is_not_finite_is_refused) {
    st_error error;
    gradients noisy = sample();
    noisy.weight[9] = NAN;
    json_t *check = NULL;
    ASSERT_FAILS(make_check(&noisy, &check, &error), ST_BAD_INPUT, "\"weight\" is not finite");
}

/* At bf16, where rounding turns the weight by 0.3 of its norm, and the bias is steady. */
static const struct {
    double weight_turn, weight_gain, bias_gain;
    st_check_outcome outcome;
} rounded[] = {
    {0.6, 0.9, 1.04, ST_CHECK_PASSED}, {0, 1, 1.06, ST_CHECK_FAILED}, {0, 0, 1, ST_CHECK_FAILED},
    {0, 2, 1, ST_CHECK_FAILED},        {0, -1, 1, ST_CHECK_FAILED},   {0, 1, NAN, ST_CHECK_FAILED},
};

static json_t *rounded_fingerprint(double turn, double weight_gain, double bias_gain) {
    gradients values = turned(turn);
    for (int i = 0; i < LENGTH; i++) {
        values.weight[i] *= (float)weight_gain;
        values.bias[i] *= (float)(1e9 * bias_gain);
    }
    return fingerprint_of(&values);
}

TEST_EACH(at_a_lower_precision_a_noisy_gradient_excuses_no_other, ST_COUNT(rounded)) {
    st_error error;
    json_t *runs[] = {rounded_fingerprint(0, 1, 1), rounded_fingerprint(0.3, 1, 1)}, *check = NULL;
    json_t *trial =
        rounded_fingerprint(rounded[iteration].weight_turn, rounded[iteration].weight_gain,
                            rounded[iteration].bias_gain);
    ASSERT_OK(st_check_create((const json_t *const *)runs, 2, 0.05, 0x1p-8, &check, &error));
    st_check_result result;
    ASSERT_OK(st_check_apply(check, trial, &result, &error));
    ck_assert_int_eq(result.outcome, rounded[iteration].outcome);
    json_decref(runs[0]);
    json_decref(runs[1]);
    json_decref(trial);
    json_decref(check);
}
