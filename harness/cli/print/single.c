/* Lines of a label and a value. What a runner did not say is left out. */
#include "harness/cli/print/single.h"

#include "core/text/json.h"
#include "harness/cli/print/output.h"

#include <math.h>
#include <string.h>

enum { MAX_SHOWN_LAYERS = 16, NAME_COLUMNS = 38, KIND_COLUMNS = 18 };

void st_print_setup(const st_single *single) {
    const json_t *report = single->report;
    int64_t threads = st_json_integer_at(report, "threads"),
            ranks = st_json_integer_at(report, "ranks");
    char candidate[512];
    st_candidate_format(&single->candidate, candidate, sizeof candidate);
    st_print_field("Model", "%s, batch %lld", st_json_text_at(report, "workload"),
                   (long long)st_json_integer_at(report, "batch"));
    if (st_settings_name_runner(single->tuning.settings))
        st_print_field("Runner", "%s", single->survey->runner);
    const char *device = st_json_text_at(report, "device"),
               *name = st_json_text_at(report, "device_name");
    if (*name && threads > 0)
        st_print_field("Device", "%s (%s), %d thread%s", device, name, (int)threads,
                       st_plural(threads));
    else
        st_print_field("Device", "%s%s%s", device, *name ? " " : "", name);
    if (ranks > 1)
        st_print_field("Ranks", "%d, each with a batch of its own", (int)ranks);
    st_print_field("Candidate", "%s", candidate);
    if (*st_json_text_at(report, "description") &&
        single->tuning.settings->command != ST_FOR_INSPECT)
        st_print_field("Plan", "%s", st_json_text_at(report, "description"));
    if (st_json_number_at(report, "sparsity") > 0)
        st_print_field("Sparsity", "%.1f%% of the weights of matmuls and convolutions",
                       100 * st_json_number_at(report, "sparsity"));
    if (single->has_budget)
        st_print_field("Budget", "%s",
                       st_format_bytes(st_json_integer_at(report, "budget_bytes")).text);
}

void st_print_prediction(const json_t *report) {
    const char *source = st_json_text_at(report, "cost_source");
    if (!isnan(st_json_number_at(report, "predicted_step_ms")))
        st_print_field("Predicted step", "%s ms, %s",
                       st_format_ms(st_json_number_at(report, "predicted_step_ms")).text,
                       strcmp(source, "measured") == 0   ? "from kernels timed on this device"
                       : strcmp(source, "roofline") == 0 ? "a roofline estimate"
                                                         : "the runner's estimate");
}

static void print_share(const char *kind, int64_t bytes, int64_t peak_bytes) {
    if (bytes <= 0)
        return;
    st_print_name(kind, KIND_COLUMNS);
    printf(" %10s %5.1f%%\n", st_format_bytes(bytes).text,
           100.0 * (double)bytes / (double)peak_bytes);
}

void st_print_memory(const json_t *report) {
    int64_t peak_bytes = st_json_integer_at(report, "planned_peak_bytes"),
            live_bytes = st_json_integer_at(report, "live_peak_bytes");
    const char *kind;
    json_t *bytes;
    st_print_field("Planned peak", "%s", st_format_bytes(peak_bytes).text);
    json_object_foreach (json_object_get(report, "peak_bytes_by_kind"), kind, bytes)
        print_share(kind, json_integer_value(bytes), peak_bytes);
    print_share("packing_gaps", live_bytes > 0 ? peak_bytes - live_bytes : 0, peak_bytes);
}

void st_print_flow(const st_flow *flow) {
    st_print_field("Gradient flow",
                   "vanishing score %.1f, exploding score %.1f (under %.0f is healthy)",
                   flow->vanishing[0], flow->exploding[0], ST_FLOW_WARNING_DECADES);
    printf("  %-*s %12s %12s %12s\n", NAME_COLUMNS, "layer", "weights", "output", "with next");
    int32_t hidden = flow->layer_count - MAX_SHOWN_LAYERS;
    for (int32_t i = 0; i < flow->layer_count; i++) {
        if (hidden > 1 && i == MAX_SHOWN_LAYERS / 2) {
            printf("  (%d more; --json has them all)\n", hidden);
            i += hidden;
        }
        st_print_name(flow->layers[i], NAME_COLUMNS);
        printf(" %12.3g %12.3g", flow->norms[i], flow->output_norms[i]);
        if (i + 1 < flow->layer_count && !isnan(flow->correlations[i]))
            printf(" %12.2f", flow->correlations[i]);
        putchar('\n');
    }
}

st_status st_print_miss(const st_tuning *tuning, st_status status) {
    if (status == ST_NO_FIT && tuning->settings->json && tuning->miss.budget_bytes > 0)
        st_print_json(st_miss_to_json(&tuning->miss), &(st_error){0});
    return status;
}

st_status st_print_failure(const st_single *single, st_status status) {
    const st_trial_row *row = &single->row;
    if (st_single_failed_check(single) && single->tuning.settings->json)
        st_print_json(json_pack("{ss so so so}", "outcome", "check_failed", "message",
                                st_json_text(row->message), "gradient_error",
                                st_json_measurement(row->gradient_error), "gradient_tolerance",
                                st_json_measurement(row->gradient_tolerance)),
                      &(st_error){0});
    return st_print_miss(&single->tuning, status);
}

st_status st_lead_single(const st_settings *settings, st_ranks *ranks, st_single_printer *print,
                         st_error *error) {
    st_single single;
    st_status status = st_single_run(&single, settings, ranks, error);
    status = status == ST_OK ? print(&single, error) : st_print_failure(&single, status);
    st_single_release(&single);
    return status;
}
