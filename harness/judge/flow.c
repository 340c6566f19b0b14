/* Combines the ranks' norms, and fits lines to their logarithms. */
#include "harness/judge/flow.h"

#include "core/text/json.h"

#include <math.h>

enum { LEAST_SAMPLES = 3 };

/* Running sums of pairs. */
typedef struct {
    double count, x, y, xx, xy, yy;
} moments;

static void add_pair(moments *sums, double x, double y) {
    if (isfinite(x) && isfinite(y))
        *sums = (moments){sums->count + 1,  sums->x + x,      sums->y + y,
                          sums->xx + x * x, sums->xy + x * y, sums->yy + y * y};
}

static moments centred(moments sums) {
    sums.xx -= sums.x * sums.x / sums.count;
    sums.xy -= sums.x * sums.y / sums.count;
    sums.yy -= sums.y * sums.y / sums.count;
    return sums;
}

/* A layer whose gradient is zero has no logarithm, and is left out of the line. */
static void score(st_flow *flow, int32_t step) {
    int32_t layers = flow->layer_count;
    const double *outputs = flow->output_norms + (int64_t)step * layers;
    const double *weights = flow->norms + (int64_t)step * layers;
    moments sums = {0};
    bool finite = true;
    for (int32_t layer = 0; layer < layers; layer++) {
        finite &= isfinite(outputs[layer]) && isfinite(weights[layer]);
        add_pair(&sums, layer, log10(outputs[layer]));
    }
    double decades = sums.count < 2 ? 0 : -centred(sums).xy / centred(sums).xx * (layers - 1);
    flow->vanishing[step] = decades < 0 ? -decades : 0;
    flow->exploding[step] = !finite ? INFINITY : decades > 0 ? decades : 0;
}

/* A sample's log norm, less what it has in common with the others of its step; on one rank, less
 * that of the step before. `own` starts at the layer. */
static double deviation(const double *own, int64_t layers, int ranks, int32_t step, int rank,
                        double step_mean) {
    const double *at = own + ((int64_t)step * ranks + rank) * layers;
    return log(*at) - (ranks > 1 ? step_mean : log(*(at - layers)));
}

static double correlate(const st_flow *flow, const double *own, int ranks) {
    int64_t layers = flow->layer_count;
    moments sums = {0};
    for (int32_t step = ranks > 1 ? 0 : 1; step < flow->step_count; step++) {
        double means[2] = {0};
        for (int64_t i = 0; i < 2 * (int64_t)ranks; i++)
            means[i % 2] += log(own[((int64_t)step * ranks + i / 2) * layers + i % 2]) / ranks;
        for (int rank = 0; rank < ranks; rank++)
            add_pair(&sums, deviation(own, layers, ranks, step, rank, means[0]),
                     deviation(own + 1, layers, ranks, step, rank, means[1]));
    }
    if (sums.count < LEAST_SAMPLES)
        return NAN;
    sums = centred(sums);
    return sums.xx > 0 && sums.yy > 0 ? fmax(-1, fmin(1, sums.xy / sqrt(sums.xx * sums.yy))) : NAN;
}

static double entry(const json_t *reply, const char *table, int64_t step, int64_t layer) {
    const json_t *row = json_array_get(json_object_get(reply, table), (size_t)step);
    double value = NAN;
    st_json_read_number(json_array_get(row, (size_t)layer), &value);
    return value;
}

/* The whole batch's loss is the mean of the ranks', so their output gradients shrink by as much.
 * `own` gets each rank's norms: [step, rank, layer]. */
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

st_status st_flow_from_probes(st_pool *pool, const json_t *replies, st_flow *flow,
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
    for (int32_t step = 0; step < steps; step++)
        score(flow, step);
    for (int32_t layer = 0; layer + 1 < layers; layer++)
        flow->correlations[layer] = correlate(flow, own + layer, ranks);
    return ST_OK;
}
