/* steptune plan: one candidate's memory and work, without running it. */
#include "harness/cli/commands.h"
#include "harness/cli/output.h"
#include "harness/cli/session.h"
#include "results/store/file.h"

#include <stdlib.h>
#include <string.h>

static st_status save_plan(const json_t *file, const char *path, st_error *error) {
    char *text = json_dumps(file, 0);
    if (!text)
        return ST_OUT_OF_MEMORY(error);
    size_t length = strlen(text);
    text[length] = '\n';
    st_status status = st_file_replace(path, text, length + 1, error);
    free(text);
    return status;
}

static void print_plan(const st_session *session) {
    const st_plan_summary *summary = &session->plan.summary;
    st_session_print_setup(session);
    st_print_field("Nodes", "%lld, planned in %.3f s", (long long)summary->nodes,
                   summary->plan_seconds);
    st_print_field("FLOPs", "%s a step", st_format_count(summary->flops).text);
    if (summary->recomputed_flops > 0)
        st_print_field("Recomputed", "%s more (%.1f%%)",
                       st_format_count(summary->recomputed_flops).text,
                       100 * summary->recomputed_flops / summary->flops);
    if (summary->swapped_bytes > 0)
        st_print_field("Swapped", "%s", st_format_bytes(summary->swapped_bytes).text);
    st_session_print_prediction(session);
    st_session_print_memory(session);
    if (session->options->output)
        st_print_field("Saved", "%s", session->options->output);
}

static st_status report(const st_session *session, st_error *error) {
    if (session->options->output)
        ST_TRY(save_plan(session->plan.file, session->options->output, error));
    if (session->options->json)
        return st_print_json(st_session_to_json(session), error);
    print_plan(session);
    return ST_OK;
}

static st_status lead(const st_options *options, st_worker *worker, st_error *error) {
    st_session session;
    st_status status = st_session_open(&session, options, worker, false, error);
    if (status == ST_OK)
        status = report(&session, error);
    st_session_close(&session);
    return status;
}

st_status st_command_plan(const st_options *options, st_error *error) {
    return st_lead_ranks(options, lead, error);
}
