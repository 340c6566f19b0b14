/* steptune report: a results file as one web page. */
#include "results/report/report.h"
#include "core/text/json.h"
#include "core/text/json_io.h"
#include "harness/cli/commands.h"
#include "harness/cli/print/usage.h"
#include "harness/lead/gate.h"
#include "results/store/file.h"
#include "results/store/recorder.h"
#include "strategies/knobs.h"

#include <stdio.h>
#include <string.h>

/* Results without a digest of an outside runner's command hold it as it was typed, with any secret.
 */
static st_status hide_typed_command(st_results *results, st_error *error) {
    json_t *settings;
    if (!st_json_parse(results->run.settings, &settings))
        return ST_OUT_OF_MEMORY(error);
    const char *command = json_string_value(json_object_get(settings, "runner_command"));
    if (command && strpbrk(command, " \t\n") && !json_object_get(settings, "runner_digest")) {
        json_object_del(settings, "runner_command");
        results->run.command = "";
        results->run.settings = st_json_print(&results->pool, settings, 0);
    }
    json_decref(settings);
    return results->run.settings ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static json_t *describe_knobs(void) {
    st_candidate usual = st_candidate_default(), plainest = st_candidate_plainest();
    json_t *knobs = json_array();
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        knobs =
            st_json_append(knobs, json_pack("{ss ss ss ss sb}", "name", st_knob_name(knob),
                                            "summary", st_knob_summary(knob), "usual",
                                            st_knob_format(knob, usual.values[knob]).text, "off",
                                            st_knob_format(knob, plainest.values[knob]).text,
                                            "lossy", st_knob_class_of(knob) == ST_CLASS_LOSSY));
    return knobs;
}

static json_t *describe_command(const char *const *parts, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        list = st_json_append(list, st_json_text(parts[i]));
    return list;
}

/* For each best trial. NULL when memory runs out. */
static json_t *describe_usages(st_pool *pool, const st_results *results, const char *path) {
    int winners = 0;
    for (int32_t i = 0; i < results->trials.count; i++)
        winners += results->trials.items[i].best;
    json_t *usages = json_array();
    for (int32_t i = 0; i < results->trials.count; i++) {
        const st_trial_row *trial = &results->trials.items[i];
        if (!trial->best)
            continue;
        st_usage usage;
        st_error error;
        bool named = winners > 1 || !results->complete; /* the best may yet change */
        json_t *entry = NULL;
        if (st_usage_describe(pool, results, path, trial, named, &usage, &error) == ST_OK)
            entry = json_pack("{sI so so ss?}", "trial", (json_int_t)trial->id, "export",
                              describe_command(usage.export, ST_COUNT(usage.export)), "run",
                              describe_command(usage.run, usage.run_count), "script", usage.script);
        usages = st_json_append(usages, entry);
    }
    return usages;
}

static st_status report(const st_settings *settings, st_results *results, st_error *error) {
    st_pool *pool = &results->pool;
    ST_TRY(st_gate_check(settings, error));
    ST_TRY(hide_typed_command(results, error));
    json_t *guide = json_pack("{so so}", "knobs", describe_knobs(), "usages",
                              describe_usages(pool, results, settings->operand));
    const char *page = st_report_page(pool, results, guide);
    if (!page)
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(st_file_replace(settings->output, page, strlen(page), error));
    fprintf(stderr, "Wrote %s; open it in a browser.\n", settings->output);
    return ST_OK;
}

st_status st_command_report(const st_settings *settings, st_error *error) {
    st_results results = {0};
    ST_TRY(st_results_load(settings->operand, &results, error));
    st_status status =
        st_results_index(&results) ? report(settings, &results, error) : ST_OUT_OF_MEMORY(error);
    st_results_release(&results);
    return status;
}
