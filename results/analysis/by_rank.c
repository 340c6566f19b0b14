/* Sorts a trial's samples by rank, and sums up each stretch. */
#include "results/analysis/by_rank.h"

#include "core/text/json.h"
#include "results/analysis/statistics.h"

#include <stdlib.h>

static int by_rank(const void *left, const void *right) {
    const st_sample_row *a = left, *b = right;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

/* `scratch` has room for a number from each sample. */
static json_t *describe_rank(const st_sample_row *samples, int32_t count, double *scratch) {
    static const char *const names[] = {"step_ms",      "forward_ms",   "backward_ms",
                                        "optimizer_ms", "swap_wait_ms", "communication_ms"};
    json_t *rank = json_pack("{sI sI si}", "trial", (json_int_t)samples->trial, "rank",
                             (json_int_t)samples->rank, "steps", count);
    for (int figure = 0; figure < ST_COUNT(names); figure++) {
        for (int32_t i = 0; i < count; i++) {
            const st_sample_row *each = &samples[i];
            const double ms[] = {each->forward_ms + each->backward_ms + each->optimizer_ms,
                                 each->forward_ms,
                                 each->backward_ms,
                                 each->optimizer_ms,
                                 each->swap_wait_ms,
                                 each->communication_ms};
            scratch[i] = ms[figure];
        }
        rank = st_json_put(rank, names[figure], st_json_measurement(st_median(scratch, count)));
    }
    int64_t peak = -1;
    for (int32_t i = 0; i < count; i++)
        peak = samples[i].measured_peak_bytes > peak ? samples[i].measured_peak_bytes : peak;
    return st_json_put(rank, "measured_peak_bytes", peak < 0 ? json_null() : json_integer(peak));
}

json_t *st_by_rank_to_json(const st_sample_row *samples, int32_t count, int64_t trial) {
    st_pool pool = {0};
    ST_LIST(st_sample_row) own = {0};
    bool has_room = true;
    for (int32_t i = 0; has_room && i < count; i++)
        has_room = samples[i].trial != trial || ST_PUSH(&pool, &own, samples[i]);
    double *scratch = has_room ? ST_NEW(&pool, double, own.count + 1) : NULL;
    json_t *ranks = scratch ? json_array() : NULL;
    if (own.count > 0)
        qsort(own.items, (size_t)own.count, sizeof *own.items, by_rank);
    for (int32_t first = 0, end = 0; ranks && first < own.count; first = end) {
        while (end < own.count && own.items[end].rank == own.items[first].rank)
            end++;
        ranks = st_json_append(ranks, describe_rank(own.items + first, end - first, scratch));
    }
    st_pool_release(&pool);
    return ranks;
}

json_t *st_trial_by_rank_to_json(const st_results *results, const st_trial_row *trial) {
    if (trial->ranks <= 1)
        return json_array();
    return st_by_rank_to_json(results->samples.items, results->samples.count,
                              st_original_of(trial));
}
