/* Saved plans replay whole, are planned anew, or are refused. */
#include "strategies/plan_file.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/test.h"

static const char model[] = "gpt:layers=2,width=16,heads=2,seq=4,batch=2,vocab=9";

typedef struct {
    st_workload *workload;
    st_problem problem;
    json_t *file, *schedule, *offsets;
    bool replanned;
} saved;

static saved save(void) {
    saved self = {.workload = test_model(model)};
    self.problem = (st_problem){self.workload, &test_target, .budget_bytes = ST_NO_BUDGET};
    st_plan *plan = test_plan(self.workload, "checkpoint=block", ST_NO_BUDGET);
    self.file = st_plan_to_json(&self.problem, plan);
    self.schedule = json_object_get(self.file, "schedule");
    self.offsets = json_object_get(self.file, "offsets");
    st_plan_destroy(plan);
    return self;
}

/* Loads the file, and frees everything. */
static st_status load(saved *self, st_error *error) {
    st_plan *plan = NULL;
    st_status status =
        st_plan_from_json(&self->problem, self->file, &plan, &self->replanned, error);
    ck_assert(status != ST_OK || plan->summary.recomputed_flops > 0);
    st_plan_destroy(plan);
    json_decref(self->file);
    st_workload_destroy(self->workload);
    return status;
}

TEST(a_plan_holds_for_another_learning_rate) {
    st_error error;
    saved self = save();
    self.workload->training.learning_rate = 0.5;
    ASSERT_OK(load(&self, &error));
    ck_assert(!self.replanned);
}

TEST_EACH(another_lowering_is_planned_anew_from_the_candidate, 2) {
    st_error error;
    saved self = save();
    st_target other = test_target;
    if (iteration)
        other.alignment = 4096;
    else
        self.workload->training.optimizer = ST_OPTIMIZER_SGD;
    self.problem.target = &other;
    ASSERT_OK(load(&self, &error));
    ck_assert(self.replanned);
}

TEST(a_plan_for_another_model_is_refused) {
    st_error error;
    saved self = save();
    st_workload_destroy(self.workload);
    self.problem.workload = self.workload = test_model("mlp");
    ASSERT_FAILS(load(&self, &error), ST_BAD_INPUT, "another model");
}

TEST(a_schedule_that_skips_an_update_is_refused) {
    st_error error;
    saved self = save();
    json_array_remove(self.schedule, json_array_size(self.schedule) - 1);
    ASSERT_FAILS(load(&self, &error), ST_BAD_INPUT, "never runs");
}

TEST(a_schedule_that_skips_an_input_is_refused) {
    st_error error;
    saved self = save();
    json_array_remove(self.schedule, 0);
    ASSERT_FAILS(load(&self, &error), ST_BAD_INPUT, "before its input");
}

TEST_EACH(nothing_that_reads_a_weight_runs_after_its_update, 2) {
    st_error error;
    saved self = save();
    size_t again = iteration ? json_array_size(self.schedule) - 1 : 0;
    json_array_append(self.schedule, json_array_get(self.schedule, again));
    ASSERT_FAILS(load(&self, &error), ST_BAD_INPUT, "wrong side of an update");
}

TEST(overlapping_offsets_are_refused) {
    st_error error;
    saved self = save();
    json_array_set(self.offsets, 1, json_array_get(self.offsets, 0));
    ASSERT_FAILS(load(&self, &error), ST_BAD_INPUT, "overlaps");
}

TEST(a_newer_format_is_refused) {
    st_error error;
    saved self = save();
    json_object_set_new(self.file, "format_version", json_integer(99));
    ASSERT_FAILS(load(&self, &error), ST_BAD_INPUT, "upgrade");
}

TEST(a_format_version_that_is_text_is_named) {
    st_error error;
    saved self = save();
    json_object_set_new(self.file, "format_version", json_string("1"));
    ASSERT_FAILS(load(&self, &error), ST_BAD_INPUT, "format_version is not a whole number");
}
