/* Gradient flow from the norms that each rank's outside runner measured on its own batch. */
#include "harness/runner/outside.h"

#include "core/text/json.h"
#include "harness/trial/probe.h"

#include <math.h>

static double entry(const json_t *reply, const char *table, int64_t step, int64_t layer) {
    const json_t *row = json_array_get(json_object_get(reply, table), (size_t)step);
    double value = NAN;
    st_json_read_number(json_array_get(row, (size_t)layer), &value);
    return value;
}

/* The whole batch's loss is the mean of the ranks', so their output gradients shrink by as much. */
static void combine_norms(const json_t *replies, double *own, st_flow *flow) {
    int64_t ranks = (int64_t)json_array_size(replies), layers = flow->layer_count;
    const json_t *first = json_array_get(replies, 0);
    bool averaged = json_is_array(json_object_get(first, "averaged_norms"));
    for (int64_t at = 0; at < flow->step_count * layers; at++) {
        int64_t step = at / layers, layer = at % layers;
        double squares = 0, output_squares = 0;
        for (int64_t rank = 0; rank < ranks; rank++) {
            const json_t *reply = json_array_get(replies, (size_t)rank);
            double norm = own[(step * ranks + rank) * layers + layer] =
                entry(reply, "norms", step, layer);
            squares += norm * norm;
            output_squares += pow(entry(reply, "output_norms", step, layer), 2);
        }
        flow->norms[at] =
            averaged ? entry(first, "averaged_norms", step, layer) : sqrt(squares / (double)ranks);
        flow->output_norms[at] = sqrt(output_squares) / (double)ranks;
    }
}

st_status st_outside_read_probes(st_pool *pool, const json_t *replies, st_flow *flow,
                                 st_error *error) {
    const json_t *first = json_array_get(replies, 0), *names = json_object_get(first, "layers");
    int ranks = (int)json_array_size(replies);
    for (int rank = 1; rank < ranks; rank++)
        if (!json_equal(names, json_object_get(json_array_get(replies, (size_t)rank), "layers")))
            return ST_FAIL(error, ST_FAILED, "ranks 0 and %d name different layers", rank);
    int32_t layers = (int32_t)json_array_size(names);
    int32_t steps = (int32_t)json_array_size(json_object_get(first, "norms"));
    double *own = ST_NEW(pool, double, (int64_t)layers *steps *ranks);
    if (!own || !st_flow_allocate(pool, layers, steps, flow))
        return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < layers; i++)
        if (!(flow->layers[i] =
                  st_pool_format(pool, "%s", json_string_value(json_array_get(names, (size_t)i)))))
            return ST_OUT_OF_MEMORY(error);
    combine_norms(replies, own, flow);
    st_flow_complete(flow, own, ranks);
    return ST_OK;
}
