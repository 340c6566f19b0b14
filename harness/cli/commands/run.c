/* steptune run: one trial of one plan, data-parallel over all ranks, and its gradient flow. */
#include "core/program.h"
#include "core/text/json.h"
#include "harness/cli/commands.h"
#include "harness/cli/print/by_rank.h"
#include "harness/cli/print/output.h"
#include "harness/cli/print/progress.h"
#include "harness/cli/print/single.h"

#include <math.h>

static void print_times(const st_trial_row *row, long long count) {
    enum { FEWEST_STEPS_FOR_INTERVAL = 6 };
    const double phase_ms[ST_PHASE_COUNT] = {row->forward_ms, row->backward_ms, row->optimizer_ms};
    int digits = row->step_ms < 1 ? 3 : row->step_ms < 100 ? 2 : 1;
    if (count == 1)
        st_print_field("Step", "%.*f ms", digits, row->step_ms);
    else
        st_print_field("Step", "%.*f ms (median of %lld; %s %.*f to %.*f)", digits, row->step_ms,
                       count, count < FEWEST_STEPS_FOR_INTERVAL ? "range" : "95% interval", digits,
                       row->step_ms_low, digits, row->step_ms_high);
    for (int phase = 0; phase < ST_PHASE_COUNT; phase++)
        printf("  %-12s %.*f ms\n", st_phase_name(phase), digits, phase_ms[phase]);
    if (row->swapped_bytes > 0)
        st_print_field("Swapped", "%s, for which a step waited %.*f ms",
                       st_format_bytes(row->swapped_bytes).text, digits, row->swap_wait_ms);
    if (row->ranks > 1)
        st_print_field("Communication", "a step waited %.*f ms for it", digits,
                       row->communication_ms);
}

static void print_utilisation(const st_single *single) {
    const json_t *report = single->report;
    double rate = st_json_number_at(report, "tflops_per_second"),
           share = st_json_number_at(report, "share_of_peak");
    const char *each = single->row.ranks > 1 ? " a rank" : "";
    if (!isnan(share))
        st_print_field(
            "Arithmetic", "%s%s, %.1f%% of the card's %s peak of %s",
            st_format_tflops_per_second(rate).text, each, 100 * share,
            st_json_text_at(json_object_get(report, "candidate"), "precision"),
            st_format_tflops_per_second(st_json_number_at(report, "peak_tflops_per_second")).text);
    else if (!isnan(rate))
        st_print_field("Arithmetic", "%s%s", st_format_tflops_per_second(rate).text, each);
}

static void print_losses(const json_t *losses) {
    size_t count = json_array_size(losses);
    double first = NAN, last = NAN;
    st_json_read_number(json_array_get(losses, 0), &first);
    st_json_read_number(json_array_get(losses, count - 1), &last);
    if (count == 1)
        st_print_field("Loss", "%.6g", first);
    else if (count > 1)
        st_print_field("Loss", "%.6g in step 1, %.6g in step %zu", first, last, count);
}

/* The plain step shares the plan's precision and lossy knobs, so the check says nothing of those.
 */
static void print_check(const st_single *single) {
    st_precision precision = (st_precision)single->candidate.values[ST_KNOB_PRECISION];
    bool rounds = precision != ST_PRECISION_FP32;
    st_print_field("Check", "passed: off by %.2g from the plain step%s%s%s; the tolerance is %.2g",
                   single->row.gradient_error,
                   st_candidate_is_lossy(&single->candidate) ? " of the changed model" : "",
                   rounds ? " at " : "", rounds ? st_precision_name(precision) : "",
                   single->row.gradient_tolerance);
}

static st_status print(const st_single *single, st_error *error) {
    const st_settings *settings = single->tuning.settings;
    const st_trial_row *row = &single->row;
    if (settings->json)
        return st_print_json(json_incref(single->report), error);
    st_print_setup(single);
    print_times(row, st_json_integer_at(single->report, "steps"));
    print_utilisation(single);
    st_print_prediction(single->report);
    st_print_field("Planned peak", "%s", st_format_bytes(row->planned_peak_bytes).text);
    if (row->measured_peak_bytes >= 0)
        st_print_field("Measured peak", "%s", st_format_bytes(row->measured_peak_bytes).text);
    if (row->ranks > 1) {
        st_print_field("Each rank", "in milliseconds");
        st_print_by_rank(single->by_rank);
    }
    if (!isnan(row->gradient_tolerance))
        print_check(single);
    print_losses(json_object_get(single->report, "losses"));
    if (single->flow.layer_count)
        st_print_flow(&single->flow);
    static const char *const labels[ST_RUN_OUTPUTS] = {"Gradients", "Weights", "Trace"};
    const char *paths[ST_RUN_OUTPUTS] = {settings->gradients_path, settings->weights_path,
                                         settings->trace_path};
    for (int i = 0; i < ST_RUN_OUTPUTS; i++)
        if (paths[i])
            st_print_field(labels[i], "%s", paths[i]);
    return ST_OK;
}

static st_status lead(const st_settings *settings, st_ranks *ranks, st_error *error) {
    return st_lead_single(settings, ranks, print, error);
}

st_status st_command_run(const st_settings *settings, st_error *error) {
    st_progress progress = st_progress_start(false);
    return st_lead_ranks(settings, &progress.display, lead, error);
}
