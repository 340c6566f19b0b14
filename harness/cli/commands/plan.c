/* steptune plan: one candidate's memory and work, without running it. */
#include "core/text/json.h"
#include "harness/cli/commands.h"
#include "harness/cli/print/output.h"
#include "harness/cli/print/progress.h"
#include "harness/cli/print/single.h"

static st_status print(const st_single *single, st_error *error) {
    const st_settings *settings = single->tuning.settings;
    json_t *report = single->report;
    if (settings->json)
        return st_print_json(json_incref(report), error);
    double flops = st_json_number_at(report, "flops"),
           recomputed = st_json_number_at(report, "recomputed_flops");
    st_print_setup(single);
    if (st_json_integer_at(report, "nodes") > 0)
        st_print_field("Nodes", "%lld, planned in %.3f s",
                       (long long)st_json_integer_at(report, "nodes"),
                       st_json_number_at(report, "plan_seconds"));
    if (flops > 0)
        st_print_field("FLOPs", "%s a step", st_format_count(flops).text);
    if (flops > 0 && recomputed > 0)
        st_print_field("Recomputed", "%s more (%.1f%%)", st_format_count(recomputed).text,
                       100 * recomputed / flops);
    if (st_json_integer_at(report, "swapped_bytes") > 0)
        st_print_field("Swapped", "%s",
                       st_format_bytes(st_json_integer_at(report, "swapped_bytes")).text);
    st_print_prediction(report);
    st_print_memory(report);
    if (settings->output)
        st_print_field("Saved", "%s", settings->output);
    return ST_OK;
}

static st_status lead(const st_settings *settings, st_ranks *ranks, st_error *error) {
    return st_lead_single(settings, ranks, print, error);
}

st_status st_command_plan(const st_settings *settings, st_error *error) {
    st_progress progress = st_progress_start(false);
    return st_lead_ranks(settings, &progress.display, lead, error);
}
