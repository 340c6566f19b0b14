/* The values are chosen so that no step on the way to a file, an export or a report is left out. */
#include "tests/allocations/made_up.h"

#include "core/base/hash.h"
#include "tests/allocations/sweep.h"
#include "tests/support/results.h"

st_status test_begin_run(st_results *results, const char *created, st_error *error) {
    st_run_row run = {.version = "1.2", .command = "steptune tune net", .created = created};
    run.settings = "{\"device_name\": \"a card with a long name\", \"threads\": 2, \"workloads\": "
                   "[{\"name\": \"net\", \"clip_norm\": 1.5, \"listed\": [\"precision\"]}]}";
    ST_TRY(st_results_set_run(results, &run, error));
    return st_results_add_rank(results, &(st_rank_row){.host = "n1", .device = "NVIDIA H200"},
                               error);
}

st_trial_record test_trial(int64_t id) {
    st_trial_record record = measured_trial(id, 10 - (double)id / 3, 900);
    record.row.candidate = "{\"checkpoint\": \"block\", \"precision\": \"fp32\", \"pruning\": 0.5}";
    record.row.flops = 1e9;
    record.row.lower_bound_bytes = 800;
    record.plan = "{\"memory_profile\": {\"phases\": \"ffffffffffffffffbbbbbbbbo\"}}";
    return record;
}

const st_flow test_flow = {.layer_count = 3,
                           .step_count = 1,
                           .layers = (const char *[]){"first", "second", "last"},
                           .norms = (double[]){0, 1e-2, 1},
                           .output_norms = (double[]){1e-4, 1.0 / 3, 1},
                           .correlations = (double[]){0.5, 0.25},
                           .vanishing = (double[]){4},
                           .exploding = (double[]){0}};

static uint64_t hash_rows(uint64_t hash, const st_table *table, const void *rows, int32_t count) {
    for (int32_t i = 0; i < count; i++)
        hash = test_hash_json(
            hash, st_row_to_stored_json(table, (const char *)rows + (size_t)i * table->row_size));
    return hash;
}

uint64_t test_hash_results(const st_results *results) {
    uint64_t hash = hash_rows(results->complete, &st_run_table, &results->run, 1);
    hash = hash_rows(hash, &st_trial_table, results->trials.items, results->trials.count);
    hash = hash_rows(hash, &st_sample_table, results->samples.items, results->samples.count);
    hash = hash_rows(hash, &st_rank_table, results->ranks.items, results->ranks.count);
    for (int32_t i = 0; i < results->plans.count; i++)
        hash = st_hash_text(hash, results->plans.items[i].json);
    for (int32_t i = 0; i < results->flows.count; i++)
        hash = test_hash_json(st_hash_text(hash, results->flows.items[i].workload),
                              st_flow_to_json(&results->flows.items[i].flow));
    return hash;
}
