/* Lists the trials, and the best of them again. */
#include "results/analysis/overview.h"

#include "core/text/json.h"
#include "results/analysis/by_rank.h"
#include "results/analysis/curve.h"

static bool append_trial(json_t *trials, json_t *best, const st_trial_row *row) {
    json_t *trial = st_trial_to_json(row);
    return json_array_append_new(trials, trial) == 0 &&
           (!row->best || json_array_append(best, trial) == 0);
}

json_t *st_baselines_to_json(const st_results *results) {
    json_t *rows = json_array();
    for (int32_t i = 0; i < results->baselines.count; i++)
        rows =
            st_json_append(rows, st_row_to_json(&st_baseline_table, &results->baselines.items[i]));
    return rows;
}

static json_t *best_by_rank(const st_results *results) {
    json_t *lists = json_array();
    for (int32_t i = 0; i < results->trials.count; i++)
        if (results->trials.items[i].best)
            lists =
                st_json_append(lists, st_trial_by_rank_to_json(results, &results->trials.items[i]));
    return lists;
}

json_t *st_results_to_json(const st_results *results) {
    json_t *object = json_pack("{sb sb s[] s[]}", "complete", results->complete, "cut_short",
                               results->cut_short, "best", "trials");
    json_t *best = json_object_get(object, "best"), *trials = json_object_get(object, "trials");
    for (int32_t i = 0; i < results->trials.count; i++) {
        if (!append_trial(trials, best, &results->trials.items[i])) {
            json_decref(object);
            return NULL;
        }
    }
    object = st_json_put(object, "baselines", st_baselines_to_json(results));
    object = st_json_put(object, "best_by_rank", best_by_rank(results));
    return st_json_put(object, "curve", st_curve_to_json(results));
}
