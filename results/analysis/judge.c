/* Which trial is best, which tie with it, and which lie on the Pareto front. */
#include "results/results.h"

#include <stdlib.h>
#include <string.h>

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

const char *const st_objective_names[ST_OBJECTIVE_COUNT] = {"time", "memory", "throughput"};

static int compare_ids(const void *left, const void *right) {
    const st_trial_row *a = left, *b = right;
    return COMPARE(a->id, b->id);
}

static int compare_contests(const st_trial_row *a, const st_trial_row *b) {
    int order = strcmp(a->workload, b->workload);
    return order ? order : COMPARE(a->budget_bytes, b->budget_bytes);
}

bool st_trial_rows_compete(const st_trial_row *a, const st_trial_row *b) {
    return compare_contests(a, b) == 0;
}

/* Batches differ only where the objective is throughput. */
static double per_sample(const st_trial_row *trial, double ms) {
    return trial->batch > 1 ? ms / (double)trial->batch : ms;
}

int st_trial_row_compare(const void *left, const void *right) {
    const st_trial_row *a = left, *b = right;
    int order = compare_contests(a, b);
    if (!order)
        order = COMPARE(b->best, a->best);
    if (!order)
        order = COMPARE(a->status, b->status);
    if (!order && a->status == ST_STATUS_OK)
        order = COMPARE(per_sample(a, a->step_ms), per_sample(b, b->step_ms));
    if (!order)
        order = COMPARE(a->planned_peak_bytes, b->planned_peak_bytes);
    return order ? order : compare_ids(a, b);
}

static bool may_win(const st_trial_row *trial) {
    return trial->status == ST_STATUS_OK && !trial->excluded;
}

bool st_trial_row_beats(const st_trial_row *trial, const st_trial_row *other, bool by_memory) {
    if (!may_win(trial) || !other)
        return may_win(trial);
    int order = by_memory ? COMPARE(trial->planned_peak_bytes, other->planned_peak_bytes) : 0;
    if (!order)
        order = COMPARE(other->finalist, trial->finalist);
    if (!order)
        order = COMPARE(per_sample(trial, trial->step_ms), per_sample(other, other->step_ms));
    if (!order)
        order = COMPARE(trial->planned_peak_bytes, other->planned_peak_bytes);
    return (order ? order : compare_ids(trial, other)) < 0;
}

/* The trials are one workload's and budget's, the fastest first. */
static void judge_contest(st_trial_row *trials, size_t count, bool by_memory) {
    const st_trial_row *best = NULL;
    for (const st_trial_row *trial = trials; trial < trials + count; trial++)
        best = st_trial_row_beats(trial, best, by_memory) ? trial : best;
    int64_t least_bytes = INT64_MAX; /* among the faster trials */
    for (st_trial_row *trial = trials; trial < trials + count; trial++) {
        trial->best = trial == best;
        trial->pareto = trial->best || (may_win(trial) && trial->planned_peak_bytes < least_bytes);
        if (trial->pareto && trial->planned_peak_bytes < least_bytes)
            least_bytes = trial->planned_peak_bytes;
        if (!best || best->finalist)
            continue;
        trial->tied = !trial->best && may_win(trial) &&
                      (!by_memory || trial->planned_peak_bytes == best->planned_peak_bytes) &&
                      per_sample(trial, trial->step_ms_low) <= per_sample(best, best->step_ms_high);
    }
}

void st_results_judge(st_results *results) {
    st_trial_row *trials = results->trials.items;
    size_t count = (size_t)results->trials.count;
    if (!count)
        return;
    const char *objective = results->run.objective;
    bool by_memory = objective && strcmp(objective, st_objective_names[ST_OBJECTIVE_MEMORY]) == 0;
    for (size_t i = 0; i < count; i++)
        trials[i].best = false;
    qsort(trials, count, sizeof *trials, st_trial_row_compare);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && st_trial_rows_compete(&trials[first], &trials[end]))
            end++;
        judge_contest(trials + first, end - first, by_memory);
    }
    qsort(trials, count, sizeof *trials, compare_ids);
    results->indexed = false;
}
