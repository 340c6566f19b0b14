/* Exporting a plan, making the report and comparing runs, without enough memory. */
#include "core/base/hash.h"
#include "core/text/json_io.h"
#include "harness/cli/print/ranking.h"
#include "results/analysis/compare.h"
#include "results/analysis/differences.h"
#include "results/export/export.h"
#include "results/report/report.h"
#include "tests/allocations/made_up.h"
#include "tests/allocations/sweep.h"
#include "tests/support/test.h"

#include <stdio.h>

typedef struct {
    st_results runs[ST_SIDES];
    int target;
    const char *plan;
    /* What an attempt makes. */
    json_t *document;
    const char *page;
    st_pool pool;
    st_comparison comparison;
} presenting;

static void set_up(presenting *self) {
    st_error error;
    *self = (presenting){0};
    for (int side = 0; side < ST_SIDES; side++) {
        st_results *results = &self->runs[side];
        ASSERT_OK(test_begin_run(results, "today", &error));
        ASSERT_OK(st_results_add_flow(results, "net", &test_flow, &error));
        for (int id = 0; id <= side; id++) {
            st_trial_record record = test_trial(id);
            ASSERT_OK(st_results_add_trial(results, &record, &error));
        }
        st_results_judge(results);
    }
    st_results *after = &self->runs[ST_AFTER];
    for (int kind = 0; kind < ST_BASELINE_COUNT; kind++) {
        st_baseline_row row;
        st_row_clear(&st_baseline_table, &row);
        row.workload = after->trials.items->workload;
        row.budget_bytes = after->trials.items->budget_bytes;
        row.kind = st_baseline_names[kind];
        row.ratio = row.ratio_low = row.ratio_high = 0.5 + kind;
        ASSERT_OK(st_results_add_baseline(after, &row, &error));
    }
    after->complete = after->cut_short = true;
    after->run.command = "steptune tune 'my model.onnx' --time-limit 1m -o run.h5";
    self->runs[ST_BEFORE].run.settings = "{\"search\": \"exhaustive\"}";
    self->runs[ST_BEFORE].ranks.items[0].device = "another card";
}

static void tear_down(presenting *self) {
    for (int side = 0; side < ST_SIDES; side++)
        st_results_release(&self->runs[side]);
}

static uint64_t conclude(void *context, st_status status) {
    presenting *self = context;
    uint64_t hash = status == ST_OK ? st_hash_text(0, self->page) : 0;
    for (int32_t i = 0; status == ST_OK && i < self->comparison.workloads.count; i++)
        hash = st_hash_integer(hash, self->comparison.workloads.items[i].timed);
    if (self->document)
        hash = test_hash_json(hash, self->document);
    self->document = NULL;
    st_pool_release(&self->pool);
    st_pool_release(&self->comparison.pool);
    self->comparison = (st_comparison){0};
    return hash;
}

static st_status export_plan(void *context, st_error *error) {
    presenting *self = context;
    const st_results *results = &self->runs[ST_AFTER];
    st_trial_row trial = results->trials.items[0];
    trial.candidate = "{\"checkpoint\": \"block\", \"microbatches\": 2, \"distillation\": 0.5, "
                      "\"optimizer_in_backward\": true, \"operator_fusion\": true}";
    json_t *plan; /* parsed anew, since an export may change it */
    if (!st_json_parse(self->plan, &plan))
        return ST_OUT_OF_MEMORY(error);
    self->document = st_export(self->target, results, &trial, plan, "basic");
    json_decref(plan);
    return self->document ? ST_OK : ST_OUT_OF_MEMORY(error);
}

/* The plan stands for both the trial's and the one that PyTorch ran. */
static st_status export_proved_plan(void *context, st_error *error) {
    presenting *self = context;
    const st_results *results = &self->runs[ST_AFTER];
    st_export_proof proof = {results->trials.items[0], .host = "host", .is_refitted = true,
                             .notes = json_pack("[s]", "A note.")};
    proof.row.candidate = "{\"checkpoint\": \"solver\"}";
    if (proof.notes && st_json_parse(self->plan, &proof.plan))
        self->document = st_export_proved(results, results->trials.items, proof.plan, &proof);
    json_decref(proof.plan);
    json_decref(proof.notes);
    return self->document ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static const char *const plans[] = {
    "{\"format\": \"steptune-plan\", \"by_module\": {\"elsewhere\": {\"swapped_bytes\": 9}, "
    "\"blocks\": [{\"module\": \"a\", \"expensive_flops\": 4, \"expensive_recomputed_flops\": 3},"
    "{\"module\": \"b\", \"cheap_bytes\": 4, \"cheap_recomputed_bytes\": 4},"
    "{\"module\": \"c\", \"saved_bytes\": 4, \"swapped_bytes\": 4}]}}",
    "{\"format\": \"steptune-pytorch-plan\", \"checkpoint\": [\"a\", \"b\"], \"microbatches\": 2, "
    "\"candidate\": {}}",
};

TEST_EACH(a_plan_is_exported_rightly_or_not_at_all, ST_COUNT(plans)) {
    presenting self;
    set_up(&self);
    self.plan = plans[iteration];
    st_names targets = st_export_names();
    for (self.target = 0; self.target < targets.count; self.target++) {
        char name[64];
        snprintf(name, sizeof name, "exporting plan %d to %s", iteration,
                 st_names_at(targets, self.target));
        test_sweep(&(test_work){name, &self, export_plan, .conclude = conclude});
    }
    test_sweep(
        &(test_work){"exporting a proved plan", &self, export_proved_plan, .conclude = conclude});
    tear_down(&self);
}

static st_status make_report(void *context, st_error *error) {
    presenting *self = context;
    self->page = st_report_page(&self->pool, &self->runs[ST_AFTER], json_pack("{s[]}", "knobs"));
    return self->page ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status make_overview(void *context, st_error *error) {
    presenting *self = context;
    self->document = st_ranking_to_json(&self->runs[ST_AFTER], "run.h5");
    return self->document ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static const char *name_as_stored(st_pool *pool, const char *candidate) {
    return st_pool_format(pool, "%s", candidate);
}

static st_status compare_runs(void *context, st_error *error) {
    presenting *self = context;
    ST_TRY(st_compare(self->runs, name_as_stored, 0.05, &self->comparison, error));
    self->document = st_run_differences(&self->runs[ST_BEFORE], &self->runs[ST_AFTER]);
    return self->document ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static const test_work presentations[] = {
    {.name = "the report", .attempt = make_report},
    {.name = "comparing runs", .attempt = compare_runs},
    {.name = "the overview", .attempt = make_overview},
};

TEST_EACH(results_are_presented_rightly_or_not_at_all, ST_COUNT(presentations)) {
    presenting self;
    set_up(&self);
    test_work work = presentations[iteration];
    work.context = &self;
    work.conclude = conclude;
    test_sweep(&work);
    tear_down(&self);
}
