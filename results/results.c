/* Collecting trials. */
#include "results/results.h"

#include "core/text/utf8.h"

#include <inttypes.h>
#include <string.h>

void st_results_release(st_results *results) {
    st_pool_release(&results->pool);
    *results = (st_results){0};
}

st_status st_results_set_run(st_results *results, const st_run_row *run, st_error *error) {
    st_run_row row = *run;
    if (!st_row_own_texts(&st_run_table, &row, &results->pool))
        return ST_OUT_OF_MEMORY(error);
    results->run = row;
    return ST_OK;
}

st_status st_results_add_rank(st_results *results, const st_rank_row *rank, st_error *error) {
    st_rank_row row = *rank;
    if (!st_row_own_texts(&st_rank_table, &row, &results->pool) ||
        !ST_PUSH(&results->pool, &results->ranks, row))
        return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}

st_status st_results_add_baseline(st_results *results, const st_baseline_row *baseline,
                                  st_error *error) {
    st_baseline_row row = *baseline;
    row.id = results->baselines.count;
    if (!st_row_own_texts(&st_baseline_table, &row, &results->pool) ||
        !ST_PUSH(&results->pool, &results->baselines, row))
        return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}

/* NULL when memory runs out. */
static st_trial_place *place_of(st_results *results, int64_t id) {
    while (results->places.count <= id)
        if (!ST_PUSH(&results->pool, &results->places, (st_trial_place){0}))
            return NULL;
    return &results->places.items[id];
}

static bool is_valid_id(int64_t id) {
    return id >= 0 && id < ST_MAX_TRIALS;
}

bool st_results_index(st_results *results) {
    for (int32_t i = 0; !results->indexed && i < results->trials.count + results->plans.count;
         i++) {
        int32_t plan = i - results->trials.count;
        int64_t id = plan < 0 ? results->trials.items[i].id : results->plans.items[plan].trial;
        if (!is_valid_id(id))
            continue;
        st_trial_place *place = place_of(results, id);
        if (!place)
            return false;
        *(plan < 0 ? &place->row : &place->plan) = 1 + (plan < 0 ? i : plan);
    }
    return results->indexed = true;
}

static bool put_plan(st_results *results, st_trial_place *place, int64_t id, const char *json) {
    st_plan_row plan = {id, st_text_to_utf8(&results->pool, json)};
    if (!plan.json || (!place->plan && !ST_PUSH(&results->pool, &results->plans, plan)))
        return false;
    place->plan = place->plan ? place->plan : results->plans.count;
    results->plans.items[place->plan - 1] = plan;
    return true;
}

st_status st_results_add_trial(st_results *results, const st_trial_record *record,
                               st_error *error) {
    st_pool *pool = &results->pool;
    st_trial_row row = record->row;
    if (!is_valid_id(row.id))
        return ST_FAIL(error, ST_BAD_INPUT, "%" PRId64 " is no trial's id", row.id);
    st_trial_place *place = st_results_index(results) ? place_of(results, row.id) : NULL;
    if (!place || !st_row_own_texts(&st_trial_table, &row, pool) ||
        (!place->row && !ST_PUSH(pool, &results->trials, row)))
        return ST_OUT_OF_MEMORY(error);
    place->row = place->row ? place->row : results->trials.count;
    results->trials.items[place->row - 1] = row;
    for (int32_t i = 0; i < record->sample_count; i++) {
        st_sample_row sample = record->samples[i];
        sample.id = results->samples.count;
        sample.trial = row.id;
        if (!ST_PUSH(pool, &results->samples, sample))
            return ST_OUT_OF_MEMORY(error);
    }
    return !record->plan || put_plan(results, place, row.id, record->plan)
               ? ST_OK
               : ST_OUT_OF_MEMORY(error);
}

st_status st_results_add_flow(st_results *results, const char *workload, const st_flow *flow,
                              st_error *error) {
    st_flow_row row = {.workload = st_text_to_utf8(&results->pool, workload)};
    ST_TRY(row.workload ? st_flow_copy(&results->pool, flow, &row.flow, error)
                        : ST_OUT_OF_MEMORY(error));
    return ST_PUSH(&results->pool, &results->flows, row) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_trial_place find_place(const st_results *results, int64_t id) {
    if (results->indexed)
        return id >= 0 && id < results->places.count ? results->places.items[id]
                                                     : (st_trial_place){0};
    st_trial_place place = {0};
    for (int32_t i = 0; i < results->trials.count && !place.row; i++)
        place.row = results->trials.items[i].id == id ? i + 1 : 0;
    for (int32_t i = 0; i < results->plans.count && !place.plan; i++)
        place.plan = results->plans.items[i].trial == id ? i + 1 : 0;
    return place;
}

const st_trial_row *st_results_find_trial(const st_results *results, int64_t id) {
    int32_t row = find_place(results, id).row;
    return row ? &results->trials.items[row - 1] : NULL;
}

const char *st_results_find_plan(const st_results *results, int64_t id) {
    int32_t plan = find_place(results, id).plan;
    return plan ? results->plans.items[plan - 1].json : NULL;
}

const st_flow *st_results_find_flow(const st_results *results, const char *workload) {
    for (int32_t i = 0; i < results->flows.count; i++)
        if (strcmp(results->flows.items[i].workload, workload) == 0)
            return &results->flows.items[i].flow;
    return NULL;
}

json_t *st_settings_of_workload(const json_t *settings, const st_trial_row *trial) {
    const json_t *workloads = json_object_get(settings, "workloads");
    json_t *found = NULL;
    for (size_t i = 0; i < json_array_size(workloads); i++) {
        json_t *workload = json_array_get(workloads, i);
        const char *name = json_string_value(json_object_get(workload, "name"));
        if (name && strcmp(name, trial->workload) == 0 &&
            (!found || json_integer_value(json_object_get(workload, "batch")) == trial->batch))
            found = workload;
    }
    return found;
}
