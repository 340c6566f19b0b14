/* TFLOP/s, and the share of a card's peak. */
#include "results/analysis/utilisation.h"
#include "results/store/recorder.h"
#include "tests/support/results.h"
#include "tests/support/test.h"

#include <math.h>

#define H100 "NVIDIA H100 80GB HBM3"

/* Multiprocessors, their boost clock, and what one of them does in a cycle. */
static const struct {
    const char *name;
    st_precision precision;
    double multiprocessors, ghz, flops;
} peaks[] = {
    {"A100-SXM4-40GB", ST_PRECISION_FP32, 108, 1.41, 128},
    {"NVIDIA A100-SXM4-80GB", ST_PRECISION_TF32, 108, 1.41, 1024},
    {"NVIDIA A100 80GB PCIe", ST_PRECISION_BF16, 108, 1.41, 2048},
    {"NVIDIA A30", ST_PRECISION_BF16, 56, 1.44, 2048},
    {"NVIDIA A10", ST_PRECISION_BF16, 72, 1.695, 1024},
    {"NVIDIA A40", ST_PRECISION_BF16, 84, 1.74, 1024},
    {"NVIDIA RTX A6000", ST_PRECISION_BF16, 84, 1.8, 1024},
    {"NVIDIA GeForce RTX 3090", ST_PRECISION_BF16, 82, 1.695, 512},
    {"NVIDIA GeForce RTX 4090", ST_PRECISION_BF16, 128, 2.52, 512},
    {"NVIDIA L4", ST_PRECISION_BF16, 58, 2.04, 1024},
    {"NVIDIA L40", ST_PRECISION_BF16, 142, 2.49, 512},
    {"NVIDIA L40S", ST_PRECISION_BF16, 142, 2.52, 1024},
    {"NVIDIA H100 PCIe", ST_PRECISION_BF16, 114, 1.62, 4096},
    {H100, ST_PRECISION_FP32, 132, 1.98, 256},
    {H100, ST_PRECISION_BF16, 132, 1.83, 4096},
    {"NVIDIA GH200 480GB", ST_PRECISION_TF32, 132, 1.83, 2048},
    {"NVIDIA B200", ST_PRECISION_BF16, 148, 1.86, 8192},
};

TEST_EACH(a_cards_peak_is_what_its_multiprocessors_can_do, ST_COUNT(peaks)) {
    double peak = peaks[iteration].multiprocessors * peaks[iteration].ghz * peaks[iteration].flops;
    st_utilisation found =
        st_utilisation_of(1e9 * peak, 4000, peaks[iteration].name, peaks[iteration].precision);
    ck_assert_double_eq_tol(found.share_of_peak, 0.25, 0.004);
}

static const char *const unlisted[] = {
    "NVIDIA H100 80GB HBM3 MIG 3g.40gb",
    "NVIDIA A10-24Q",
    "NVIDIA A10G",
    "NVIDIA H20",
    "NVIDIA GeForce RTX 4090 Laptop GPU",
    "AMD EPYC 7713 64-Core Processor",
    "",
};

TEST_EACH(a_slice_or_an_unlisted_device_has_a_rate_but_no_share, ST_COUNT(unlisted)) {
    st_utilisation found = st_utilisation_of(7e12, 20, unlisted[iteration], ST_PRECISION_BF16);
    ck_assert_double_eq_tol(found.tflops_per_second, 350, 1e-9);
    ck_assert(isnan(found.peak_tflops_per_second) && isnan(found.share_of_peak));
}

#define PRECISION(name) "{\"precision\": \"" name "\"}"
#define TORCH(knob)                                                                                \
    "{\"runner\": \"pytorch\", \"workloads\": [{\"name\": \"net\", \"listed\": [\"" knob "\"]}]}"

/* Steps of 100 ms. */
static const struct {
    const char *settings, *candidate, *second_device;
    double flops, rate, share;
} trials[] = {
    {"{}", PRECISION("bf16"), H100, 49.47e12, 494.7, 0.5},
    {"{}", PRECISION("fp32"), H100, 0.669e12, 6.69, 0.1},
    {"{}", PRECISION("bf16"), "NVIDIA H100 PCIe", 1e12, 10, NAN},
    {"{}", PRECISION("fp8"), H100, 1e12, 10, NAN},
    {TORCH("compile"), PRECISION("fp32"), H100, 30e12, 300, NAN},
    {TORCH("precision"), PRECISION("fp32"), H100, 0.669e12, 6.69, 0.1},
    {TORCH("precision"), PRECISION("bf16"), H100, 0, NAN, NAN},
};

static bool agree(double found, double expected) {
    return isnan(expected) ? isnan(found) : fabs(found - expected) < 1e-9;
}

TEST_EACH(a_recorded_trial_has_a_share_only_of_a_known_card_and_precision, ST_COUNT(trials)) {
    st_error error;
    st_recorder *recorder;
    enter_scratch_folder();
    ASSERT_OK(st_recorder_create("run.h5", ST_EXISTING_REFUSE, &recorder, &error));
    st_results *results = st_recorder_results(recorder), read = {0};
    st_run_row run = {.settings = trials[iteration].settings};
    st_rank_row first = {.device = H100}, second = {1, .device = trials[iteration].second_device};
    ASSERT_OK(st_results_set_run(results, &run, &error));
    ASSERT_OK(st_results_add_rank(results, &first, &error));
    ASSERT_OK(st_results_add_rank(results, &second, &error));
    st_trial_record record = measured_trial(0, 100, 1);
    record.row.candidate = trials[iteration].candidate;
    record.row.flops = trials[iteration].flops;
    ASSERT_OK(st_recorder_add(recorder, &record, true, &error));
    ASSERT_OK(st_recorder_finish(recorder, false, &error));
    st_recorder_destroy(recorder);

    ASSERT_OK(st_results_load("run.h5", &read, &error));
    ck_assert(agree(read.trials.items[0].tflops_per_second, trials[iteration].rate));
    ck_assert(agree(read.trials.items[0].share_of_peak, trials[iteration].share));
    st_results_release(&read);
}
