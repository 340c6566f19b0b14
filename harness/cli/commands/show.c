/* steptune show: the ranking in a results file. */
#include "core/text/json.h"
#include "harness/cli/commands.h"
#include "harness/cli/print/csv.h"
#include "harness/cli/print/output.h"
#include "harness/cli/print/ranking.h"
#include "harness/cli/print/selection.h"
#include "results/store/recorder.h"

#include <stdlib.h>

/* The trials that are kept, the best first. NULL when memory runs out. */
static json_t *selection_to_json(st_results *results, const st_settings *settings) {
    int32_t count = results->trials.count;
    st_trial_row *trials =
        st_pool_copy(&results->pool, results->trials.items, count, sizeof *trials);
    if (!trials)
        return NULL;
    qsort(trials, (size_t)count, sizeof *trials, st_trial_row_compare);
    json_t *list = json_array();
    for (int32_t i = 0, kept = 0; i < count; i++) {
        if (i > 0 && !st_trial_rows_compete(&trials[i - 1], &trials[i]))
            kept = 0;
        if (st_selection_keeps(settings, &trials[i], kept)) {
            list = st_json_append(list, st_trial_to_json(&trials[i]));
            kept++;
        }
    }
    return list;
}

static st_status show(st_results *results, const st_settings *settings, st_error *error) {
    if (settings->csv && (!results->complete || results->cut_short))
        st_warn("%s, so trials are missing; `tune --resume` goes on with a search that has stopped",
                results->complete ? "the time limit cut this run short" : "this run is unfinished");
    if (settings->csv)
        return st_print_csv(selection_to_json(results, settings), error);
    if (settings->json && st_selection_narrows(settings))
        return st_print_json(st_json_put(st_ranking_to_json(results, settings->operand), "trials",
                                         selection_to_json(results, settings)),
                             error);
    return st_print_ranking(results, settings->operand, settings, error);
}

st_status st_command_show(const st_settings *settings, st_error *error) {
    st_results results = {0};
    ST_TRY(st_results_load(settings->operand, &results, error));
    st_status status = show(&results, settings, error);
    st_results_release(&results);
    return status;
}
