/* steptune doctor: a line for each check of this machine. */
#include "core/text/json.h"
#include "harness/cli/commands.h"
#include "harness/cli/print/output.h"
#include "harness/cli/print/progress.h"
#include "harness/lead/checkup.h"

/* A line appears as soon as it is known, so that the last one tells where a wait began. */
static void print_check(const char *name, st_checkup_outcome outcome, const char *detail) {
    static const st_colour colours[ST_CHECKUP_OUTCOMES] = {ST_GREEN, ST_YELLOW, ST_RED, ST_PLAIN};
    st_set_colour(colours[outcome]);
    int column =
        printf("%-8s", outcome == ST_CHECKUP_FAILED ? "FAILED" : st_checkup_outcome_names[outcome]);
    st_set_colour(ST_PLAIN);
    st_print_wrapped(detail, column + printf(" %-28s ", name));
    fflush(stdout);
}

static st_status lead(const st_settings *settings, st_ranks *ranks, st_error *error) {
    st_checkup checkup;
    ST_TRY(st_checkup_run(settings, ranks, settings->json ? NULL : print_check, &checkup, error));
    const int *counts = checkup.counts;
    int failed = counts[ST_CHECKUP_FAILED];
    st_label took = st_format_seconds(st_json_number_at(checkup.report, "seconds"));
    if (settings->json) {
        ST_TRY(st_print_json(checkup.report, error));
    } else {
        json_decref(checkup.report);
        printf("\n%d ok, %d warning%s, %d failed, %d skipped, in %s\n", counts[ST_CHECKUP_OK],
               counts[ST_CHECKUP_WARNING], st_plural(counts[ST_CHECKUP_WARNING]), failed,
               counts[ST_CHECKUP_SKIPPED], took.text);
    }
    fflush(stdout); /* before any rank exits, which makes a launcher end the others */
    return failed > 0 ? ST_FAIL(error, ST_FAILED, "%d check%s failed", failed, st_plural(failed))
                      : ST_OK;
}

st_status st_command_doctor(const st_settings *settings, st_error *error) {
    st_progress progress = st_progress_start(false);
    return st_lead_ranks(settings, &progress.display, lead, error);
}
