/* steptune report: a results file as one web page. */
#include "results/report/report.h"
#include "core/text/json.h"
#include "core/text/json_io.h"
#include "harness/cli/answer/again.h"
#include "harness/cli/answer/answer.h"
#include "harness/cli/commands.h"
#include "harness/lead/gate.h"
#include "results/store/file.h"
#include "results/store/recorder.h"
#include "strategies/knobs.h"

#include <stdio.h>
#include <string.h>

static st_status hide_typed_command(st_results *results, st_error *error) {
    json_t *settings;
    if (!st_json_parse(results->run.settings, &settings))
        return ST_OUT_OF_MEMORY(error);
    if (st_may_hold_secrets(settings)) {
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

static json_t *describe_warnings(const st_texts *warnings) {
    json_t *list = json_array();
    for (int32_t i = 0; i < warnings->count; i++)
        list = st_json_append(list, st_json_text(warnings->items[i]));
    return list;
}

static st_status report(const st_settings *settings, st_results *results, st_error *error) {
    st_pool *pool = &results->pool;
    ST_TRY(st_gate_check(settings, error));
    ST_TRY(hide_typed_command(results, error));
    st_run_answer answer;
    ST_TRY(st_answer_run(pool, results, settings->operand, &answer, error));
    json_t *guide =
        json_pack("{so so so}", "knobs", describe_knobs(), "answers", st_answers_to_json(&answer),
                  "warnings", describe_warnings(&answer.warnings));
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
