/* The two stages that give trials something to be checked against: find the plainest plan of their
 * precision that fits the device, whatever the budget, and compute its gradients and their noise.
 * An item's number is a kind of check, and for the second stage also which of its runs. */
#include "core/text/json.h"
#include "harness/judge/check.h"
#include "harness/tuner/record.h"
#include "harness/tuner/stages/stages.h"

#include <math.h>

/* However little noise a few runs show, the tolerance is at least some twenty or twelve roundings
 * to 11 or 8 bits. */
static const double least_tolerances[ST_PRECISION_COUNT] = {0, 1e-2, 5e-2};

static int kind_of(const st_item *item) {
    return item->number / ST_REFERENCE_RUNS;
}

static int precision_of(const st_item *item) {
    return kind_of(item) % ST_PRECISION_COUNT;
}

static bool is_exact(const st_item *item) {
    return kind_of(item) >= ST_PRECISION_COUNT;
}

static st_reference *reference_of(const st_tuner *tuner, const st_item *item) {
    return &tuner->setups[item->setup].references[kind_of(item)];
}

static bool is_checked_by(const st_tuner *tuner, const st_trial *trial, const st_item *item) {
    return trial->key.setup == item->setup && st_check_kind_of(trial) == kind_of(item) &&
           st_is_checkable(tuner, trial);
}

static bool is_needed(const st_tuner *tuner, const st_item *item) {
    const st_reference *reference = reference_of(tuner, item);
    for (int32_t i = 0; !reference->check && !reference->failure && i < tuner->admitted.count; i++)
        if (is_checked_by(tuner, tuner->admitted.items[i], item) && !tuner->admitted.items[i]->ran)
            return tuner->options.checks;
    return false;
}

static st_status add_items(st_tuner *tuner, int runs, st_error *error) {
    for (int i = 0; i < tuner->options.workloads->setups.count * ST_CHECK_KINDS; i++) {
        st_item item = {.setup = i / ST_CHECK_KINDS,
                        .number = i % ST_CHECK_KINDS * ST_REFERENCE_RUNS};
        for (int left = is_needed(tuner, &item) ? runs : 0; left > 0; left--, item.number++)
            ST_TRY(st_add_item(tuner, item, error));
    }
    return ST_OK;
}

static st_status begin_choosing(st_tuner *tuner, st_error *error) {
    return add_items(tuner, 1, error);
}

static st_candidate next_candidate(const st_tuner *tuner, const st_item *item) {
    st_candidate candidate =
        st_surveyed(tuner, item->setup)->capabilities->references[reference_of(tuner, item)->tried];
    candidate.values[ST_KNOB_PRECISION] = precision_of(item);
    for (st_knob knob = 0; !st_searches(tuner) && knob < ST_KNOB_COUNT; knob++)
        if (st_knob_class_of(knob) == ST_CLASS_LOSSY)
            candidate.values[knob] = tuner->trials.items[0]->key.candidate.values[knob];
    return candidate;
}

static st_task describe_choosing(const st_tuner *tuner, const st_item *item, int group) {
    (void)group;
    st_candidate candidate = next_candidate(tuner, item);
    return st_task_for(tuner, "plan", item->setup, &candidate, NULL, tuner->survey.share_bytes,
                       json_object());
}

/* If none of the runner's fits, the smallest of the plans that are to be checked has to do. */
static st_status tell_choosing(st_tuner *tuner, const st_item *item, int group,
                               const st_task_outcome *outcome, st_error *error) {
    (void)group;
    st_reference *reference = reference_of(tuner, item);
    if (reference->tried == 0 || st_planned_peak(outcome) < reference->peak_bytes) {
        reference->candidate = next_candidate(tuner, item);
        reference->peak_bytes = st_planned_peak(outcome);
    }
    if (reference->peak_bytes <= tuner->survey.share_bytes)
        return ST_OK;
    if (++reference->tried < st_surveyed(tuner, item->setup)->capabilities->reference_count)
        return st_add_item(tuner, (st_item){.setup = item->setup, .number = item->number}, error);
    for (int32_t i = 0; i < tuner->admitted.count; i++) {
        const st_trial *trial = tuner->admitted.items[i];
        if (is_checked_by(tuner, trial, item) &&
            trial->row.planned_peak_bytes < reference->peak_bytes)
            *reference = (st_reference){trial->key.candidate, trial->plan,
                                        .peak_bytes = trial->row.planned_peak_bytes};
    }
    return ST_OK;
}

const st_stage st_stage_choose_reference = {
    .activity = "planning the reference",
    .essential = true,
    .begin = begin_choosing,
    .describe = describe_choosing,
    .tell = tell_choosing,
};

static st_status begin_reference(st_tuner *tuner, st_error *error) {
    return add_items(tuner, ST_REFERENCE_RUNS, error);
}

static st_task describe_reference(const st_tuner *tuner, const st_item *item, int group) {
    (void)group;
    const st_reference *reference = reference_of(tuner, item);
    return st_task_for(tuner, "reference", item->setup, &reference->candidate, reference->plan,
                       tuner->survey.share_bytes,
                       json_pack("{si sb sO*}", "perturbation", item->number % ST_REFERENCE_RUNS,
                                 "exact", is_exact(item), "checks_file", tuner->options.plan_file));
}

static st_status tell_reference(st_tuner *tuner, const st_item *item, int group,
                                const st_task_outcome *outcome, st_error *error) {
    (void)group, (void)error;
    reference_of(tuner, item)->runs[item->number % ST_REFERENCE_RUNS] =
        json_incref(json_array_get(outcome->replies, 0));
    return ST_OK;
}

/* A model that is not finite at a lower precision may be so at another, which is then searched
 * alone. */
static st_status make_check(st_tuner *tuner, const st_item *item, st_error *error) {
    st_reference *reference = reference_of(tuner, item);
    const st_surveyed_workload *workload = st_surveyed(tuner, item->setup);
    const json_t *fingerprints[ST_REFERENCE_RUNS];
    for (int run = 0; run < ST_REFERENCE_RUNS; run++)
        fingerprints[run] = json_object_get(reference->runs[run], "fingerprint");
    double least = fmax(is_exact(item) ? 0 : least_tolerances[precision_of(item)],
                        st_json_number_at(reference->runs[0], "least_tolerance"));
    if (st_check_create(fingerprints, ST_REFERENCE_RUNS, least,
                        st_json_number_at(reference->runs[0], "rounding"), &reference->check,
                        error) == ST_OK)
        return ST_OK;
    bool is_lower = precision_of(item) != ST_PRECISION_FP32;
    if (is_lower)
        st_error_locate(error, "at precision=%s", st_precision_name(precision_of(item)));
    if (is_lower && error->status == ST_BAD_INPUT &&
        workload->space.counts[ST_KNOB_PRECISION] > 1) {
        reference->failure = st_pool_format(&tuner->pool, "%s", error->message);
        return reference->failure ? ST_OK : ST_OUT_OF_MEMORY(error);
    }
    st_error_locate(error, "%s", workload->name);
    return error->status;
}

static st_status end_reference(st_tuner *tuner, st_error *error) {
    for (const st_item *item = tuner->items.items;
         item && item < tuner->items.items + tuner->items.count; item++)
        if (item->number % ST_REFERENCE_RUNS == 0 && item->attempt == 0)
            ST_TRY(make_check(tuner, item, error));
    int32_t kept = 0;
    for (int32_t i = 0; i < tuner->admitted.count; i++) {
        st_trial *trial = tuner->admitted.items[i];
        const char *failure =
            tuner->setups[trial->key.setup].references[st_check_kind_of(trial)].failure;
        if (!failure || trial->ran) {
            tuner->admitted.items[kept++] = trial;
            continue;
        }
        ST_TRY(st_rule_out(tuner, trial, ST_STATUS_SKIPPED, error, "%s", failure));
        ST_TRY(st_record_trial(tuner, trial, error));
    }
    tuner->admitted.count = kept;
    return ST_OK;
}

const st_stage st_stage_reference = {
    .activity = "computing the reference gradients",
    .essential = true,
    .begin = begin_reference,
    .describe = describe_reference,
    .tell = tell_reference,
    .end = end_reference,
};
