/* Reads the curve off the trials. */
#include "results/analysis/curve.h"

#include "core/text/json.h"
#include "core/text/json_io.h"

#include <math.h>
#include <stdlib.h>

const char *st_outcome_name(st_outcome outcome) {
    static const char *const names[] = {"found", "not_found", "impossible"};
    return names[outcome];
}

/* Whether its candidate may have a plan that fits, for all that is known. */
static bool leaves_hope(const st_trial_row *trial) {
    return trial->status != ST_STATUS_SKIPPED && trial->lower_bound_bytes <= trial->budget_bytes;
}

int32_t st_curve_point_of(const st_trial_row *trials, int32_t count, const st_results *results,
                          st_curve_point *point) {
    *point = (st_curve_point){trials, .best = trials->best ? trials : NULL};
    bool hope = !results->complete || results->cut_short;
    const st_trial_row *trial = trials;
    for (; trial < trials + count && st_trial_rows_compete(trials, trial); trial++) {
        hope |= leaves_hope(trial);
        if (trial->planned_peak_bytes >= 0 &&
            (!point->smallest || trial->planned_peak_bytes < point->smallest->planned_peak_bytes))
            point->smallest = trial;
        if (trial->lower_bound_bytes >= 0 &&
            (!point->bounded || trial->lower_bound_bytes < point->bounded->lower_bound_bytes))
            point->bounded = trial;
    }
    point->outcome = point->best               ? ST_OUTCOME_FOUND
                     : hope || !point->bounded ? ST_OUTCOME_NOT_FOUND
                                               : ST_OUTCOME_IMPOSSIBLE;
    return (int32_t)(trial - trials);
}

static json_t *point_to_json(const st_curve_point *point) {
    const st_trial_row *best = point->best, *smallest = point->smallest, *bounded = point->bounded;
    json_t *candidate = NULL;
    if (bounded && !st_json_parse(bounded->candidate, &candidate))
        return NULL;
    /* clang-format off */
    return json_pack("{ss sI ss so so so so so so?}",
        "workload", point->first->workload,
        "budget_bytes", (json_int_t)point->first->budget_bytes,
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
    int32_t count = results->trials.count;
    st_trial_row *trials = st_pool_copy(&pool, results->trials.items, count, sizeof *trials);
    if (!trials)
        return NULL;
    qsort(trials, (size_t)count, sizeof *trials, st_trial_row_compare);
    json_t *curve = json_array();
    for (int32_t first = 0; first < count;) {
        st_curve_point point;
        first += st_curve_point_of(trials + first, count - first, results, &point);
        curve = st_json_append(curve, point_to_json(&point));
    }
    st_pool_release(&pool);
    return curve;
}
