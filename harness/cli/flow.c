/* A table of layers, the two scores, and warnings. */
#include "harness/cli/flow.h"

#include "core/text/json.h"
#include "harness/cli/output.h"

#include <math.h>

enum { MAX_SHOWN_LAYERS = 16, NAME_COLUMNS = 38 };

st_status st_warn_of_flow(const char *workload, const st_flow *flow, st_error *error) {
    st_pool pool = {0};
    st_flow_warnings warnings = {0};
    st_status status = st_flow_diagnose(&pool, flow, &warnings, error);
    for (int32_t i = 0; i < warnings.count; i++)
        st_warn("%s%s%s", workload ? workload : "", workload ? ": " : "", warnings.items[i]);
    st_pool_release(&pool);
    return status;
}

static json_t *numbers(const double *values, int32_t count) {
    json_t *list = json_array();
    for (int32_t i = 0; i < count; i++)
        list = st_json_append(list, st_json_measurement(values[i]));
    return list;
}

/* JSON has no infinity, so "finite" tells an infinite score from one that was not measured. */
json_t *st_flow_summary_to_json(const st_flow *flow) {
    json_t *names = json_array();
    for (int32_t i = 0; i < flow->layer_count; i++)
        names = st_json_append(names, st_json_text(flow->layers[i]));
    return json_pack("{so so so so so so sb}", "layer", names, "layer_gradient_norms",
                     numbers(flow->norms, flow->layer_count), "output_gradient_norms",
                     numbers(flow->output_norms, flow->layer_count), "layer_correlations",
                     numbers(flow->correlations, flow->layer_count - 1), "vanishing_gradient_score",
                     st_json_measurement(flow->vanishing[0]), "exploding_gradient_score",
                     st_json_measurement(flow->exploding[0]), "finite",
                     isfinite(flow->exploding[0]) != 0);
}

void st_print_flow(const st_flow *flow) {
    st_print_field("Gradient flow",
                   "vanishing score %.1f, exploding score %.1f (a warning from %.0f)",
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
