/* Lists the trials, and the best of them again. */
#include "results/analysis/overview.h"

#include "core/text/json.h"
#include "results/analysis/curve.h"

static bool append_trial(json_t *trials, json_t *best, const st_trial_row *row) {
    json_t *trial = st_trial_to_json(row);
    return json_array_append_new(trials, trial) == 0 &&
           (!row->best || json_array_append(best, trial) == 0);
}

json_t *st_results_to_json(const st_results *results) {
    json_t *object = json_pack("{sbs[]s[]}", "complete", results->complete, "best", "trials");
    json_t *best = json_object_get(object, "best"), *trials = json_object_get(object, "trials");
    for (int32_t i = 0; i < results->trials.count; i++) {
        if (!append_trial(trials, best, &results->trials.items[i])) {
            json_decref(object);
            return NULL;
        }
    }
    return st_json_put(object, "curve", st_curve_to_json(results));
}
