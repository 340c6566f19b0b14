/* steptune tune: searches, and prints the ranking. */
#include "core/text/utf8.h"
#include "harness/cli/commands.h"
#include "harness/cli/events.h"
#include "harness/cli/print/answer.h"
#include "harness/cli/print/progress.h"
#include "harness/cli/print/ranking.h"
#include "harness/cli/print/single.h"
#include "harness/lead/search.h"

#include <string.h>

/* Python asks `show` for the answer, but the warnings that go with it are for now. */
static st_status warn_of_ranks(st_search *search, const st_settings *settings, st_error *error) {
    st_display *display = search->tuning.ranks->display;
    st_run_answer answer;
    ST_TRY(st_answer_run(&search->tuning.workloads.pool, st_recorder_results(search->recorder),
                         settings->output, &answer, error));
    for (int32_t i = 0; i < answer.warnings.count; i++)
        display->warn(display, answer.warnings.items[i]);
    return ST_OK;
}

/* The ranking comes last, so that the output ends with the command to run next. */
static st_status print(st_search *search, const st_settings *settings, st_error *error) {
    const char *path = st_text_quote(&search->tuning.workloads.pool, &settings->output, 1);
    if (path && !settings->json)
        fprintf(stderr, "For charts: steptune report %s -o report.html\n\n", path);
    return st_print_ranking(st_recorder_results(search->recorder), settings->output, settings,
                            error);
}

/* No results are left to tell of a search in which nothing fitted, so its message has the command.
 */
static void add_next_command(st_search *search, st_error *error) {
    st_pool *pool = &search->tuning.workloads.pool;
    st_next_step step;
    if (st_suggest_budget(pool, st_recorder_results(search->recorder),
                          search->tuning.miss.smallest_bytes, &step, &(st_error){0}) != ST_OK)
        return;
    const char *text = st_format_next_step(pool, &step);
    if (text &&
        strlen(error->message) + strlen(text) + 1 < sizeof error->message) /* never half of one */
        st_error_set(error, ST_NO_FIT, "%s\n%s", error->message, text);
}

static st_status lead(const st_settings *settings, st_ranks *ranks, st_error *error) {
    st_search search;
    st_status status = st_search_run(&search, settings, ranks, error);
    if (status == ST_NO_FIT && search.tuning.miss.smallest_bytes > 0)
        add_next_command(&search, error);
    if (status == ST_OK)
        status = (settings->from_python ? warn_of_ranks : print)(&search, settings, error);
    else if (!settings->from_python)
        st_print_miss(&search.tuning, status);
    else if (status == ST_NO_FIT && search.tuning.miss.budget_bytes > 0)
        st_print_event("miss", st_miss_to_json(&search.tuning.miss));
    if (status == ST_OK)
        status = st_search_check_success(&search, error);
    st_search_release(&search);
    return status;
}

st_status st_command_tune(const st_settings *settings, st_error *error) {
    st_progress progress = st_progress_start(true);
    st_events events = st_events_start();
    return st_lead_ranks(settings, settings->from_python ? &events.display : &progress.display,
                         lead, error);
}
