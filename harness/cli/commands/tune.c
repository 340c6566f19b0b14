/* steptune tune: searches, and prints the ranking. */
#include "core/text/utf8.h"
#include "harness/cli/commands.h"
#include "harness/cli/print/progress.h"
#include "harness/cli/print/ranking.h"
#include "harness/cli/print/single.h"
#include "harness/lead/search.h"

static st_status print(st_search *search, const st_settings *settings, st_error *error) {
    ST_TRY(
        st_print_ranking(st_recorder_results(search->recorder), settings->output, settings, error));
    ST_TRY(st_search_check_success(search, error));
    const char *path = st_text_quote(&search->tuning.workloads.pool, &settings->output, 1);
    if (path && !settings->json && fflush(stdout) == 0)
        fprintf(stderr, "\nFor charts: steptune report %s -o report.html\n", path);
    return ST_OK;
}

static st_status lead(const st_settings *settings, st_ranks *ranks, st_error *error) {
    st_search search;
    st_status status = st_search_run(&search, settings, ranks, error);
    status =
        status == ST_OK ? print(&search, settings, error) : st_print_miss(&search.tuning, status);
    st_search_release(&search);
    return status;
}

st_status st_command_tune(const st_settings *settings, st_error *error) {
    st_progress progress = st_progress_start(true);
    return st_lead_ranks(settings, &progress.display, lead, error);
}
