/* steptune export: one trial's plan, by default the best. With --torch it is first proved in
 * PyTorch, by rank 0 alone. */
#include "results/export/export.h"
#include "core/text/json.h"
#include "core/text/json_io.h"
#include "harness/cli/commands.h"
#include "harness/cli/print/output.h"
#include "harness/cli/print/progress.h"
#include "harness/cli/print/single.h"
#include "harness/lead/carrying.h"
#include "harness/settings/table.h"
#include "results/store/recorder.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A budget may be given as it was to `tune`, or as `show` prints it. */
static bool budget_matches(const st_budget *budget, int64_t unconstrained_bytes, int64_t bytes,
                           bool exactly) {
    int64_t wanted = st_budget_resolve(budget, unconstrained_bytes, bytes);
    return wanted == bytes ||
           (!exactly && strcmp(st_format_bytes(wanted).text, st_format_bytes(bytes).text) == 0);
}

typedef ST_LIST(const st_trial_row *) trial_list;

static st_status find_winners(const st_settings *settings, st_results *results, bool exactly,
                              trial_list *winners, st_error *error) {
    for (int32_t i = 0; i < results->trials.count; i++) {
        const st_trial_row *trial = &results->trials.items[i];
        if (!trial->best ||
            (settings->chosen_workload && strcmp(settings->chosen_workload, trial->workload) != 0))
            continue;
        json_t *stored;
        if (!st_json_parse(results->run.settings, &stored))
            return ST_OUT_OF_MEMORY(error);
        int64_t unconstrained_bytes =
            st_json_integer_at(st_settings_of_workload(stored, trial), "unconstrained_bytes");
        json_decref(stored);
        if (budget_matches(settings->budgets.items, unconstrained_bytes, trial->budget_bytes,
                           exactly) &&
            !ST_PUSH(&results->pool, winners, trial))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

static st_status list_choices(const st_results *results, const char *problem, st_error *error) {
    st_error_set(error, ST_BAD_INPUT, "%s; the choices are", problem);
    int listed = 0;
    for (int32_t i = 0; i < results->trials.count; i++) {
        const st_trial_row *trial = &results->trials.items[i];
        if (trial->best)
            st_error_set(error, ST_BAD_INPUT, "%s%s --workload %s --budget %" PRId64,
                         error->message, listed++ ? "," : "", trial->workload, trial->budget_bytes);
    }
    if (listed)
        return ST_BAD_INPUT;
    if (results->cut_short)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "there is no best plan, as the time limit came before one was timed; `tune "
                       "--resume` goes on with the search");
    return ST_FAIL(error, ST_BAD_INPUT,
                   "there is no best plan, as no trial is ok; `steptune show` says why");
}

static st_status choose_trial(const st_settings *settings, st_results *results,
                              const st_trial_row **trial, st_error *error) {
    if (settings->chosen_trial >= 0) {
        *trial = st_results_find_trial(results, settings->chosen_trial);
        return *trial ? ST_OK
                      : ST_FAIL(error, ST_BAD_INPUT,
                                "there is no trial %" PRId64 "; `steptune show` lists them",
                                settings->chosen_trial);
    }
    trial_list winners = {0};
    ST_TRY(find_winners(settings, results, true, &winners, error));
    if (winners.count == 0)
        ST_TRY(find_winners(settings, results, false, &winners, error));
    if (winners.count != 1)
        return list_choices(results,
                            winners.count ? "there are several best plans"
                                          : "there is no best plan for that workload and budget",
                            error);
    *trial = winners.items[0];
    return ST_OK;
}

/* A plan's graphs would fill many screens, so in their place it names the file. */
static void show_snippet(const json_t *document, const char *snippet) {
    const char *start = strstr(snippet, "\nplan = {"), *end = start ? strstr(start, "\n}\n") : NULL;
    if (end && json_is_object(json_object_get(document, "graphs")))
        fprintf(stderr, "%.*s\nplan = \"plan.json\"  # What this command prints.%s",
                (int)(start - snippet), snippet, end + strlen("\n}"));
    else
        fputs(snippet, stderr);
}

/* Takes the document. */
static st_status print_document(const st_settings *settings, json_t *document, st_error *error) {
    const char *snippet = json_string_value(json_object_get(document, "snippet"));
    if (!snippet || settings->json)
        return st_print_json(document, error);
    if (!st_export_is_snippet(settings->to)) {
        show_snippet(document, snippet);
        return st_print_json(document, error);
    }
    fputs(snippet, stdout);
    json_decref(document);
    return ST_OK;
}

/* A duplicate has the program of the trial that ran for it, and so its fault. */
static st_status refuse_wrong(st_results *results, const st_trial_row *trial, st_error *error) {
    const st_trial_row *checked = trial->status == ST_STATUS_DUPLICATE
                                      ? st_results_find_trial(results, trial->duplicate_of)
                                      : trial;
    if (!checked || checked->status != ST_STATUS_WRONG)
        return ST_OK;
    return ST_FAIL(error, ST_BAD_INPUT,
                   "trial %" PRId64 " failed the check (%s), so its plan would train another "
                   "model; without --trial you get the best plan",
                   trial->id, checked->message);
}

/* The caller owns `plan`. */
static st_status choose_plan(const st_settings *settings, st_results *results,
                             const st_trial_row **trial, json_t **plan, st_error *error) {
    ST_TRY(choose_trial(settings, results, trial, error));
    const st_trial_row *row = *trial;
    ST_TRY(refuse_wrong(results, row, error));
    const char *text = st_results_find_plan(results, row->id);
    if (!text)
        return ST_FAIL(error, ST_BAD_INPUT, "trial %" PRId64 " has no plan (%s: %s)", row->id,
                       st_row_status_names[row->status], row->message);
    if (!st_json_parse(text, plan))
        return ST_OUT_OF_MEMORY(error);
    if (!*plan)
        return ST_FAIL(error, ST_BAD_INPUT, "the file is damaged: /plans/%" PRId64 " is not JSON",
                       row->id);
    return st_export_is_pytorch(settings->to) && !settings->torch
               ? st_carrying_check_unproved(results, row, *plan, error)
               : ST_OK;
}

/* With --torch, a plan that is wrong or misses its budget is not printed at all. */
static void warn_of_choice(const st_settings *settings, const st_results *results,
                           const st_trial_row *trial) {
    if (trial->status != ST_STATUS_OK && trial->status != ST_STATUS_DUPLICATE && !settings->torch)
        st_warn("trial %" PRId64 " is not ok (%s: %s), so nothing shows that its plan works "
                "within the budget; without --trial you get the best plan",
                trial->id, st_row_status_names[trial->status], trial->message);
    else if (settings->chosen_trial < 0 && (!results->complete || results->cut_short))
        st_warn("%s, so this is only the best plan so far; `tune --resume` goes on with the search",
                results->complete ? "the time limit cut the run short" : "the run is unfinished");
}

/* The settings come first in a `st_carrying`. */
static st_status lead(const st_settings *settings, st_ranks *ranks, st_error *error) {
    st_carrying *carrying = (st_carrying *)settings;
    json_t *document;
    st_status status = st_carrying_prove(carrying, ranks, &document, error);
    return status == ST_OK ? print_document(settings, document, error)
                           : st_print_failure(&carrying->fitting.single, status);
}

static st_status export_proved(const st_settings *settings, const st_results *results,
                               const st_trial_row *trial, json_t *plan, st_error *error) {
    st_progress progress = st_progress_start(false);
    progress.drops_repeats = true;
    st_carrying carrying;
    st_status status = st_carrying_begin(&carrying, settings, results, trial, plan, error);
    if (status == ST_OK)
        status = st_lead_ranks(&carrying.fitting.settings, &progress.display, lead, error);
    st_carrying_release(&carrying);
    return status;
}

static st_status export_plan(const st_settings *settings, st_results *results, st_error *error) {
    const st_trial_row *trial;
    json_t *plan = NULL;
    st_status status = choose_plan(settings, results, &trial, &plan, error);
    if (status == ST_BAD_INPUT)
        st_error_locate(error, "%s", settings->operand);
    if (status == ST_OK) {
        warn_of_choice(settings, results, trial);
        const char *level = st_names_at(st_log_levels(), settings->log_level);
        status = settings->torch
                     ? export_proved(settings, results, trial, plan, error)
                     : print_document(settings,
                                      st_export(settings->to, results, trial, plan, level), error);
    }
    json_decref(plan);
    return status;
}

st_status st_command_export(const st_settings *settings, st_error *error) {
    st_results results = {0};
    ST_TRY(st_results_load(settings->operand, &results, error));
    st_status status = export_plan(settings, &results, error);
    st_results_release(&results);
    return status;
}
