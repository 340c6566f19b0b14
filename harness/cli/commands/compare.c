/* steptune compare: what became faster or slower between two results files. */
#include "results/analysis/compare.h"
#include "core/text/json.h"
#include "harness/cli/commands.h"
#include "harness/cli/print/output.h"
#include "results/analysis/differences.h"
#include "results/store/recorder.h"

#include <inttypes.h>
#include <math.h>

enum { BRIEF_ROWS = 5 }; /* of each kind that is no finding, without --all */

static const char *const verdict_names[] = {"inconclusive", "faster", "slower"};

/* A candidate with a knob or value of a later release goes by its JSON. */
static const char *name_candidate(st_pool *pool, const char *stored) {
    json_t *json = json_loads(stored, 0, NULL);
    st_candidate candidate;
    st_error ignored;
    bool known = json && st_candidate_from_json(json, &candidate, &ignored) == ST_OK;
    json_decref(json);
    if (!known)
        return stored;
    char name[1024];
    st_candidate_format(&candidate, name, sizeof name);
    return st_pool_format(pool, "%s", name);
}

static json_t *change_to_json(const st_change *change) {
    return json_pack("{so so so ss sb}", "ratio", st_json_measurement(change->ratio), "low",
                     st_json_measurement(change->low), "high", st_json_measurement(change->high),
                     "verdict", verdict_names[change->verdict], "regressed", change->regressed);
}

static json_t *side_to_json(const st_match *match, int side) {
    const st_trial_row *trial = match->trials[side], *source = match->sources[side];
    if (!trial)
        return json_null();
    return json_pack(
        "{sI sI sI ss ss si so}", "trial", (json_int_t)trial->id, "timed_as",
        (json_int_t)source->id, "budget_bytes", (json_int_t)trial->budget_bytes, "status",
        st_row_status_names[source->status], "message", source->message, "visits",
        match->timing.visit_counts[side], "step_ms",
        st_json_measurement(match->kind == ST_MATCH_TIMED ? match->timing.ms[side] : NAN));
}

static const st_trial_row *own_trial(const st_match *match) {
    return match->trials[match->kind == ST_MATCH_ONLY_AFTER ? ST_AFTER : ST_BEFORE];
}

static json_t *matches_to_json(const st_compared_workload *workload, st_match_kind kind) {
    json_t *list = json_array();
    for (int32_t i = 0; i < workload->matches.count; i++) {
        const st_match *match = &workload->matches.items[i];
        if (match->kind != kind)
            continue;
        const st_trial_row *trial = own_trial(match);
        json_t *item =
            json_pack("{ss so? sI sI so so}", "name", match->name, "candidate",
                      json_loads(trial->candidate, 0, NULL), "batch", (json_int_t)trial->batch,
                      "ranks", (json_int_t)trial->ranks, "old", side_to_json(match, ST_BEFORE),
                      "new", side_to_json(match, ST_AFTER));
        if (kind == ST_MATCH_TIMED)
            item = st_json_merge(item, change_to_json(&match->timing.change));
        list = st_json_append(list, item);
    }
    return list;
}

static const char *outcome_name(const st_comparison *comparison) {
    return comparison->regressed      ? "regressed"
           : comparison->inconclusive ? "inconclusive"
                                      : "passed";
}

static json_t *to_json(const st_comparison *comparison, json_t *warnings, json_t *noise,
                       double threshold) {
    json_t *workloads = json_array();
    for (int32_t w = 0; w < comparison->workloads.count; w++) {
        const st_compared_workload *each = &comparison->workloads.items[w];
        workloads = st_json_append(
            workloads, json_pack("{ss so so so so so}", "workload", each->name, "summary",
                                 each->timed ? change_to_json(&each->whole) : json_null(),
                                 "candidates", matches_to_json(each, ST_MATCH_TIMED), "broken",
                                 matches_to_json(each, ST_MATCH_BROKEN), "only_old",
                                 matches_to_json(each, ST_MATCH_ONLY_BEFORE), "only_new",
                                 matches_to_json(each, ST_MATCH_ONLY_AFTER)));
    }
    return json_pack("{ss sb sf sO sO so}", "outcome", outcome_name(comparison), "regressed",
                     comparison->regressed, "threshold", threshold, "noise", noise, "warnings",
                     warnings, "workloads", workloads);
}

/* With its batch and budget, where the workload has several. */
static void print_candidate(const char *label, const st_compared_workload *workload,
                            const st_match *match, const char *remark) {
    const st_trial_row *trial = own_trial(match);
    bool batches = false, budgets = false;
    for (int32_t i = 0; i < workload->matches.count; i++) {
        const st_match *other = &workload->matches.items[i];
        batches |= own_trial(other)->batch != trial->batch;
        budgets |=
            other->kind == match->kind && own_trial(other)->budget_bytes != trial->budget_bytes;
    }
    char batch[32] = "";
    if (batches)
        snprintf(batch, sizeof batch, ", batch %" PRId64, trial->batch);
    st_print_field(label, "%s%s%s%s%s", match->name, batch, budgets ? ", within " : "",
                   budgets ? st_format_bytes(trial->budget_bytes).text : "", remark);
}

static st_label format_interval(const st_change *change) {
    st_label label = {"too few steps"};
    if (change->disturbed && change->verdict == ST_CHANGE_SLOWER)
        snprintf(label.text, sizeof label.text, "at least %.3f", change->low);
    else if (change->disturbed && change->verdict == ST_CHANGE_FASTER)
        snprintf(label.text, sizeof label.text, "at most %.3f", change->high);
    else if (change->disturbed)
        snprintf(label.text, sizeof label.text, "machine too noisy");
    else if (isfinite(change->high))
        snprintf(label.text, sizeof label.text, "%.3f to %.3f", change->low, change->high);
    return label;
}

static void print_timed(const st_compared_workload *workload, const st_match *match) {
    const st_change *change = &match->timing.change;
    char label[32];
    snprintf(label, sizeof label, "  %s",
             change->regressed ? "REGRESSED" : verdict_names[change->verdict]);
    print_candidate(label, workload, match, "");
    printf("%15s%.3f (%s), from %.4g to %.4g ms\n", "", change->ratio, format_interval(change).text,
           match->timing.ms[ST_BEFORE], match->timing.ms[ST_AFTER]);
}

static void print_untimed(const st_compared_workload *workload, const st_match *match) {
    bool broken = match->kind == ST_MATCH_BROKEN, only_new = match->kind == ST_MATCH_ONLY_AFTER;
    const st_trial_row *other = match->sources[only_new ? ST_BEFORE : ST_AFTER];
    char remark[sizeof(st_error)] = "";
    if (other)
        snprintf(remark, sizeof remark, " (%s %s%s%s)", only_new ? "was" : "now",
                 st_row_status_names[other->status], broken ? ": " : "",
                 broken ? other->message : "");
    print_candidate(broken     ? "  BROKEN"
                    : only_new ? "  only new"
                               : "  only old",
                    workload, match, remark);
}

static void print_workload(const st_compared_workload *workload, bool all) {
    const st_change *whole = &workload->whole;
    st_print_field("Workload", "%s", workload->name);
    if (workload->timed)
        st_print_field("New / old", "%.3f (%s): %s%s", whole->ratio, format_interval(whole).text,
                       verdict_names[whole->verdict], whole->regressed ? ", REGRESSED" : "");
    st_print_field("Candidates",
                   "%d slower, %d faster, %d inconclusive, %d broken; %d timed only in the old run "
                   "and %d only in the new",
                   workload->slower, workload->faster,
                   workload->timed - workload->slower - workload->faster, workload->broken,
                   workload->only[ST_BEFORE], workload->only[ST_AFTER]);
    putchar('\n');
    int32_t rows[ST_MATCH_ONLY_AFTER + 1] = {0}, hidden = 0;
    for (int32_t i = 0; i < workload->matches.count; i++) {
        const st_match *match = &workload->matches.items[i];
        bool finding = match->kind == ST_MATCH_BROKEN ||
                       match->timing.change.verdict != ST_CHANGE_INCONCLUSIVE;
        if (!all && !finding && rows[match->kind]++ >= BRIEF_ROWS)
            hidden++;
        else if (match->kind == ST_MATCH_TIMED)
            print_timed(workload, match);
        else
            print_untimed(workload, match);
    }
    if (hidden)
        printf("  and %d more, which --all lists\n", hidden);
    putchar('\n');
}

static bool has_disturbed_candidate(const st_comparison *comparison) {
    for (int32_t w = 0; w < comparison->workloads.count; w++) {
        const st_compared_workload *workload = &comparison->workloads.items[w];
        for (int32_t i = 0; i < workload->matches.count; i++)
            if (workload->matches.items[i].timing.change.disturbed)
                return true;
    }
    return false;
}

/* Sentences on what stood in the way of a verdict, and what to do. NULL when memory runs out. */
static json_t *explain_noise(const st_comparison *comparison) {
    json_t *noise = json_array();
    st_pool pool = {0};
    for (st_side side = 0; side < ST_SIDES && has_disturbed_candidate(comparison); side++) {
        const char *cause = st_explain_disturbance(&pool, &comparison->disturbances[side], side);
        if (!cause || *cause)
            noise = st_json_append(noise, json_string(cause));
    }
    st_pool_release(&pool);
    if (!comparison->inconclusive || comparison->regressed || comparison->disturbed)
        return noise;
    return st_json_append(
        noise,
        json_string(
            "the times vary too much, or are too few, for this threshold; record both runs again "
            "on an idle machine with more --steps or candidates, or raise --threshold"));
}

/* Where the intervals are too wide to show a regression, silence must not pass for health. */
static void print_conclusion(const st_comparison *comparison, double threshold) {
    if (comparison->inconclusive) {
        printf("Result: inconclusive. %s to rule out a %g%% regression.\n",
               comparison->disturbed ? "The machine was too noisy" : "The times are too noisy",
               100 * threshold);
        return;
    }
    int32_t open = 0, timed = 0;
    for (int32_t w = 0; w < comparison->workloads.count; w++) {
        const st_compared_workload *workload = &comparison->workloads.items[w];
        timed += workload->timed;
        for (int32_t i = 0; i < workload->matches.count; i++)
            open += workload->matches.items[i].timing.change.high > 1 + threshold;
    }
    printf("No regression beyond %g%% was found%s.\n", 100 * threshold,
           open ? " in any workload" : "");
    if (open)
        printf("%d of %d candidates are inconclusive: the noise could hide one in them.\n", open,
               timed);
}

static st_status print_report(const st_settings *settings, const st_comparison *comparison,
                              json_t *warnings, json_t *noise, st_error *error) {
    for (size_t i = 0; i < json_array_size(warnings); i++)
        st_warn("%s", json_string_value(json_array_get(warnings, i)));
    if (settings->json)
        return st_print_json(to_json(comparison, warnings, noise, settings->threshold), error);
    for (int32_t w = 0; w < comparison->workloads.count; w++)
        print_workload(&comparison->workloads.items[w], settings->all);
    for (size_t i = 0; i < json_array_size(noise); i++)
        st_print_field("Noise", "%s", json_string_value(json_array_get(noise, i)));
    if (!comparison->regressed)
        print_conclusion(comparison, settings->threshold);
    return ST_OK;
}

static st_status fail_for_regression(const st_comparison *comparison, double threshold,
                                     st_error *error) {
    int32_t candidates = 0, workloads = 0, broken = 0;
    for (int32_t w = 0; w < comparison->workloads.count; w++) {
        const st_compared_workload *workload = &comparison->workloads.items[w];
        candidates += workload->regressed;
        workloads += workload->whole.regressed;
        broken += workload->broken;
    }
    bool unchecked = candidates + workloads > 0 && comparison->disturbances[ST_AFTER].measured == 0;
    return ST_FAIL(error, ST_REGRESSED,
                   "regression: %d workload%s and %d candidate%s slower by over %g%%; %d broken%s",
                   workloads, st_plural(workloads), candidates, st_plural(candidates),
                   100 * threshold, broken,
                   unchecked ? ". The new run does not tell whether its machine was busy; if it "
                               "may have been, record it again"
                             : "");
}

static st_status report(const st_settings *settings, const st_results *runs,
                        const st_comparison *comparison, st_error *error) {
    json_t *warnings = st_run_differences(&runs[ST_BEFORE], &runs[ST_AFTER]);
    json_t *noise = explain_noise(comparison);
    st_status status = warnings && noise
                           ? print_report(settings, comparison, warnings, noise, error)
                           : ST_OUT_OF_MEMORY(error);
    json_decref(warnings);
    json_decref(noise);
    if (status == ST_OK && comparison->regressed)
        return fail_for_regression(comparison, settings->threshold, error);
    return status;
}

static st_status compare(const st_settings *settings, st_results *runs, st_comparison *comparison,
                         st_error *error) {
    ST_TRY(st_results_load(settings->operand, &runs[ST_BEFORE], error));
    ST_TRY(st_results_load(settings->second_operand, &runs[ST_AFTER], error));
    st_status status = st_compare(runs, name_candidate, settings->threshold, comparison, error);
    if (status == ST_BAD_INPUT)
        st_error_locate(error, "nothing to compare in %s and %s", settings->operand,
                        settings->second_operand);
    return status == ST_OK ? report(settings, runs, comparison, error) : status;
}

st_status st_command_compare(const st_settings *settings, st_error *error) {
    st_results runs[ST_SIDES] = {0};
    st_comparison comparison = {0};
    st_status status = compare(settings, runs, &comparison, error);
    st_pool_release(&comparison.pool);
    st_results_release(&runs[ST_BEFORE]);
    st_results_release(&runs[ST_AFTER]);
    return status;
}
