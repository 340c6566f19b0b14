/* steptune show: the ranking in a results file. */
#include "core/text/json.h"
#include "harness/cli/commands.h"
#include "harness/cli/csv.h"
#include "harness/cli/output.h"
#include "harness/cli/ranking.h"
#include "harness/cli/selection.h"
#include "results/analysis/overview.h"
#include "results/store/recorder.h"

#include <stdlib.h>

/* The trials that are kept, the best first. NULL when memory runs out. */
static json_t *selection_to_json(st_results *results, const st_options *options) {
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
        if (st_selection_keeps(options, &trials[i], kept)) {
            list = st_json_append(list, st_trial_to_json(&trials[i]));
            kept++;
        }
    }
    return list;
}

static st_status show(st_results *results, const st_options *options, st_error *error) {
    if (options->csv && !results->complete)
        st_warn("this run is unfinished: it is still going on, or was stopped");
    if (options->csv)
        return st_print_csv(selection_to_json(results, options), error);
    if (options->json && st_selection_narrows(options))
        return st_print_json(
            st_json_put(st_results_to_json(results), "trials", selection_to_json(results, options)),
            error);
    return st_print_ranking(results, options->operand, options, error);
}

st_status st_command_show(const st_options *options, st_error *error) {
    if (options->csv && options->json)
        return ST_FAIL(error, ST_BAD_INPUT, "--csv and --json are two formats; choose one");
    if (options->all && st_selection_narrows(options))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--all lists every trial, so it cannot go with --top or --pareto");
    st_results results = {0};
    ST_TRY(st_results_load(options->operand, &results, error));
    st_status status = show(&results, options, error);
    st_results_release(&results);
    return status;
}
