/* Plans take the kernels that are measured to be fastest, and plan files bring them back. */
#include "kernels/cpu/cpu.h"
#include "strategies/plan_file.h"
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/test.h"

#include <string.h>

/* The kernel that `rigged_seconds` favours, and its time where all else takes 1. */
typedef struct {
    const char *kernel;
    double seconds;
} favourite;

static double rigged_seconds(void *observer, const st_instruction *call) {
    const favourite *fast = observer;
    return call->kernel && strcmp(call->kernel, fast->kernel) == 0 ? fast->seconds : 1;
}

typedef struct {
    st_device *device;
    st_workload *workload;
    st_target target;
    st_problem problem;
    st_plan *plan;
    json_t *file;
} fixture;

static void plan_with(fixture *self, favourite *fast) {
    st_error error;
    ASSERT_OK(st_cpu_create(&(st_device_options){.threads = 1}, &self->device, &error));
    self->workload = test_model("unet:batch=2,size=16,width=4,depth=1,classes=3");
    self->target = self->device->target;
    self->target.measured_seconds = rigged_seconds;
    self->target.observer = fast;
    self->problem = (st_problem){self->workload, &self->target, .budget_bytes = ST_NO_BUDGET};
    st_candidate candidate = test_candidate("checkpoint=sqrt");
    ASSERT_OK(st_plan_create(&self->problem, &candidate, &self->plan, &error));
    self->file = st_plan_to_json(&self->problem, self->plan);
}

static void release(fixture *self) {
    json_decref(self->file);
    st_plan_destroy(self->plan);
    st_workload_destroy(self->workload);
    st_device_destroy(self->device);
}

static int count_named(const st_plan *plan) {
    int count = 0;
    for (int32_t i = 0; i < plan->program.instructions.count; i++)
        count += plan->program.instructions.items[i].kernel != NULL;
    return count;
}

TEST(a_faster_kernel_is_taken_where_the_arena_has_room_for_it) {
    fixture usual, fast;
    plan_with(&usual, &(favourite){"unfolded", 0.95});
    plan_with(&fast, &(favourite){"unfolded", 0.5});
    ck_assert_int_eq(count_named(usual.plan), 0);
    ck_assert_int_gt(count_named(fast.plan), 0);
    ck_assert_int_eq(fast.plan->program.arena_bytes, usual.plan->program.arena_bytes);
    ck_assert(fast.plan->summary.estimate.seconds < usual.plan->summary.estimate.seconds);
    test_assert_step(fast.device, fast.workload, fast.plan);
    release(&usual);
    release(&fast);
}

TEST(a_plan_file_brings_back_its_kernels_whatever_is_measured_now) {
    st_error error;
    fixture self;
    favourite fast = {"unfolded", 0.5};
    plan_with(&self, &fast);
    fast.kernel = "winograd_2x2";
    st_plan *again;
    bool replanned;
    ASSERT_OK(st_plan_from_json(&self.problem, self.file, &again, &replanned, &error));
    ck_assert(!replanned && count_named(again) > 0);
    ck_assert(st_program_fingerprint(&again->program) ==
              st_program_fingerprint(&self.plan->program));
    st_plan_destroy(again);
    release(&self);
}

TEST(a_plan_file_records_the_devices_own_choices_and_replays_to_the_same_program) {
    st_error error;
    fixture self;
    plan_with(&self, &(favourite){"none", 1});
    const json_t *kernels = json_object_get(self.file, "kernels");
    for (int32_t n = 0; n < self.plan->graph->nodes.count; n++) {
        int entries = 0;
        for (size_t i = 0; i < json_array_size(kernels); i++)
            entries += json_integer_value(json_array_get(json_array_get(kernels, i), 0)) == n;
        st_op op = self.plan->graph->nodes.items[n]->op;
        if (op != ST_OP_MATMUL)
            ck_assert_int_eq(entries, st_op_has_factors(op));
    }
    st_plan *again;
    bool replanned;
    ASSERT_OK(st_plan_from_json(&self.problem, self.file, &again, &replanned, &error));
    ck_assert(!replanned && !again->lacking_kernel);
    ck_assert(st_program_fingerprint(&again->program) ==
              st_program_fingerprint(&self.plan->program));
    st_plan_destroy(again);
    release(&self);
}

TEST(an_unknown_kernel_is_left_to_the_device_and_a_damaged_choice_is_refused) {
    st_error error;
    fixture self;
    plan_with(&self, &(favourite){"unfolded", 0.5});
    json_t *choice = json_array_get(json_object_get(self.file, "kernels"), 0);
    st_plan *again;
    bool replanned;
    json_array_set_new(choice, 1, json_string("fft"));
    ASSERT_OK(st_plan_from_json(&self.problem, self.file, &again, &replanned, &error));
    ck_assert(!replanned && count_named(again) > 0);
    ck_assert_str_eq(again->lacking_kernel, "fft");
    test_assert_step(self.device, self.workload, again);
    st_plan_destroy(again);
    json_array_set_new(choice, 1, json_integer(1));
    ASSERT_FAILS(st_plan_from_json(&self.problem, self.file, &again, &replanned, &error),
                 ST_BAD_INPUT, "kernels[0]");
    release(&self);
}
