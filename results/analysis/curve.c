/* Reads the curve off the trials. */
#include "results/analysis/curve.h"

#include "core/text/json.h"
#include "core/text/json_io.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *st_outcome_name(st_outcome outcome) {
    static const char *const names[] = {"found", "not_found", "impossible", "not_measured"};
    return names[outcome];
}

/* Whether its candidate may have a plan that fits, for all that is known. */
static bool leaves_hope(const st_trial_row *trial) {
    return trial->status != ST_STATUS_SKIPPED && trial->lower_bound_bytes <= trial->budget_bytes;
}

static bool was_skipped(const st_trial_row *trial, const char *why) {
    return trial->status == ST_STATUS_SKIPPED && strcmp(trial->message, why) == 0;
}

/* Of the trials that compete with the first of `count` ranked ones. */
static st_curve_point point_of(const st_trial_row *trials, int32_t count, bool complete) {
    st_curve_point point = {trials->workload, trials->budget_bytes, trials,
                            .best = trials->best ? trials : NULL};
    bool hope = false, stopped = !complete;
    for (; point.count < count && st_trial_rows_compete(trials, trials + point.count);
         point.count++) {
        const st_trial_row *trial = trials + point.count;
        hope |= leaves_hope(trial);
        stopped |= was_skipped(trial, ST_TIME_LIMIT_MESSAGE);
        point.sampled |= was_skipped(trial, ST_SAMPLED_MESSAGE);
        if (trial->planned_peak_bytes >= 0 &&
            (!point.smallest || trial->planned_peak_bytes < point.smallest->planned_peak_bytes))
            point.smallest = trial;
        if (trial->lower_bound_bytes >= 0 &&
            (!point.bounded || trial->lower_bound_bytes < point.bounded->lower_bound_bytes))
            point.bounded = trial;
    }
    point.outcome = point.best                                ? ST_OUTCOME_FOUND
                    : stopped                                 ? ST_OUTCOME_NOT_MEASURED
                    : hope || point.sampled || !point.bounded ? ST_OUTCOME_NOT_FOUND
                                                              : ST_OUTCOME_IMPOSSIBLE;
    return point;
}

static int compare_points(const void *left, const void *right) {
    const st_curve_point *a = left, *b = right;
    int order = strcmp(a->workload, b->workload);
    return order ? order
                 : (a->budget_bytes > b->budget_bytes) - (a->budget_bytes < b->budget_bytes);
}

static bool add_if_absent(st_pool *pool, const char *workload, int64_t budget_bytes,
                          st_curve *curve) {
    st_curve_point point = {workload, budget_bytes, .outcome = ST_OUTCOME_NOT_MEASURED};
    for (int32_t i = 0; i < curve->count; i++)
        if (compare_points(&point, &curve->items[i]) == 0)
            return true;
    point.workload = st_pool_format(pool, "%s", workload);
    return point.workload && ST_PUSH(pool, curve, point);
}

/* A budget that the search never came to has no trials, and is known only from the settings. */
static bool add_unreached(st_pool *pool, const st_results *results, st_curve *curve) {
    json_t *settings = NULL;
    bool ok = st_json_parse(results->run.settings, &settings);
    const json_t *workloads = json_object_get(settings, "workloads");
    for (size_t w = 0; ok && w < json_array_size(workloads); w++) {
        const json_t *workload = json_array_get(workloads, w);
        const json_t *budgets = json_object_get(workload, "budget_bytes");
        for (size_t b = 0; ok && b < json_array_size(budgets); b++)
            ok = add_if_absent(pool, st_json_text_at(workload, "name"),
                               json_integer_value(json_array_get(budgets, b)), curve);
    }
    json_decref(settings);
    if (ok && curve->count > 0)
        qsort(curve->items, (size_t)curve->count, sizeof *curve->items, compare_points);
    return ok;
}

bool st_curve_make(st_pool *pool, const st_results *results, st_curve *curve) {
    *curve = (st_curve){0};
    int32_t count = results->trials.count;
    st_trial_row *trials = st_pool_copy(pool, results->trials.items, count, sizeof *trials);
    if (!trials)
        return false;
    qsort(trials, (size_t)count, sizeof *trials, st_trial_row_compare);
    for (int32_t first = 0; first < count; first += curve->items[curve->count - 1].count)
        if (!ST_PUSH(pool, curve, point_of(trials + first, count - first, results->complete)))
            return false;
    return (results->complete && !results->cut_short) || add_unreached(pool, results, curve);
}

static json_t *point_to_json(const st_curve_point *point) {
    const st_trial_row *best = point->best, *smallest = point->smallest, *bounded = point->bounded;
    json_t *candidate = NULL;
    if (bounded && !st_json_parse(bounded->candidate, &candidate))
        return NULL;
    /* clang-format off */
    return json_pack("{ss sI ss so so so so so so?}",
        "workload", point->workload,
        "budget_bytes", (json_int_t)point->budget_bytes,
        "outcome", st_outcome_name(point->outcome),
        "trial", best ? json_integer(best->id) : json_null(),
        "step_ms", best ? st_json_measurement(best->step_ms) : json_null(),
        "planned_peak_bytes", best ? json_integer(best->planned_peak_bytes) : json_null(),
        "smallest_bytes", smallest ? json_integer(smallest->planned_peak_bytes) : json_null(),
        "lower_bound_bytes", bounded ? json_integer(bounded->lower_bound_bytes) : json_null(),
        "lower_bound_candidate", candidate);
    /* clang-format on */
}

json_t *st_curve_to_json(const st_results *results) {
    st_pool pool = {0};
    st_curve curve;
    json_t *points = st_curve_make(&pool, results, &curve) ? json_array() : NULL;
    for (int32_t i = 0; points && i < curve.count; i++)
        points = st_json_append(points, point_to_json(&curve.items[i]));
    st_pool_release(&pool);
    return points;
}
