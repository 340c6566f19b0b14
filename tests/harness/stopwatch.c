/* Measured costs, on devices whose clock is made up: a call takes as many milliseconds as its
 * operation's number. */
#include "harness/runner/costs/stopwatch.h"
#include "kernels/devices.h"
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/reference_device.h"
#include "tests/support/test.h"

#include <math.h>

static struct {
    const st_device_functions *honest;
    st_device_functions functions;
    const st_program *program;
    double ms;
    int loads, heartbeats;
    int64_t room_bytes;
} spy;

static st_status load(st_device *device, const st_program *program, st_error *error) {
    spy.program = program;
    spy.loads++;
    if (program->arena_bytes > spy.room_bytes)
        return ST_FAIL(error, ST_FAILED, "no room");
    return spy.honest->load(device, program, error);
}

static void assert_normal_inputs(st_device *device, const st_instruction *call) {
    st_error error;
    for (const st_operand *input = call->inputs; input < call->inputs + call->input_count;
         input++) {
        float value = 1;
        if (input->dtype == ST_F32)
            ASSERT_OK(spy.honest->read(device, input->offset, &value, sizeof value, &error));
        ck_assert_msg(isnormal(value), "%s reads %g", st_op_describe(call->op)->name, value);
    }
}

static st_status run(st_device *device, int32_t first, int32_t end, st_error *error) {
    for (int32_t i = first; i < end; i++) {
        assert_normal_inputs(device, &spy.program->instructions.items[i]);
        spy.ms += spy.program->instructions.items[i].op;
    }
    return spy.honest->run(device, first, end, error);
}

static st_status finish(st_device *device, st_step_time *time, st_error *error) {
    st_status status = spy.honest->finish(device, time, error);
    *time = (st_step_time){.phase_ms = {spy.ms}};
    spy.ms = 0;
    return status;
}

static void count_heartbeat(void *context, double expected_seconds) {
    (void)context, (void)expected_seconds;
    spy.heartbeats++;
}

static st_stopwatch spied_stopwatch(bool on_cpu) {
    st_error error;
    st_device *device = on_cpu ? NULL : test_reference_device_create();
    if (on_cpu)
        ASSERT_OK(st_device_create("cpu", &(st_device_options){.threads = 1}, &device, &error));
    spy.functions = *(spy.honest = device->functions);
    spy.functions.load = load;
    spy.functions.run = run;
    spy.functions.finish = finish;
    spy.room_bytes = INT64_MAX;
    device->functions = &spy.functions;
    return (st_stopwatch){device, .progress = count_heartbeat};
}

static double ask(void *stopwatch, const st_instruction *call) {
    return st_stopwatch_seconds(stopwatch, call);
}

static void release(st_stopwatch *stopwatch, st_plan *plan, st_workload *workload) {
    st_plan_destroy(plan);
    st_workload_destroy(workload);
    st_device_destroy(stopwatch->device);
    st_stopwatch_release(stopwatch);
}

/* What the plan gives the call: its operands' buffers, each once, and its workspace. */
static int64_t bytes_in_plan(const st_program *program, const st_instruction *call) {
    int64_t bytes = (call->workspace_bytes + 63) / 64 * 64;
    for (int32_t b = 0; b < program->buffers.count; b++) {
        bool used = false;
        for (int i = 0; i < call->input_count + call->output_count; i++)
            used |= b ==
                    (i < call->input_count ? call->inputs[i] : call->outputs[i - call->input_count])
                        .buffer;
        bytes += used ? program->buffers.items[b].bytes : 0;
    }
    return bytes;
}

static const char small_gpt[] = "gpt:layers=3,width=8,heads=2,seq=4,batch=2,vocab=5";

TEST_EACH(every_call_is_timed_once_and_in_its_own_memory, 3) {
    st_error error;
    st_stopwatch stopwatch = spied_stopwatch(iteration > 0);
    st_workload *workload = test_model(iteration < 2 ? small_gpt : "resnet18:batch=2,size=32");
    st_target target = stopwatch.device->target;
    st_candidate candidate = st_candidate_default();
    st_plan *plan;
    ASSERT_OK(st_plan_create(&(st_problem){workload, &target, .budget_bytes = ST_NO_BUDGET},
                             &candidate, &plan, &error));
    const st_program *program = &plan->program;
    double sum_ms = 0;
    for (int32_t i = 0; i < program->instructions.count; i++) {
        const st_instruction *call = &program->instructions.items[i];
        spy.room_bytes = bytes_in_plan(program, call);
        ck_assert_msg(1e3 * st_stopwatch_seconds(&stopwatch, call) > call->op - 1e-9,
                      "%s was not timed", st_op_describe(call->op)->name);
        sum_ms += call->op;
    }
    int loads = spy.loads;
    ck_assert(loads < program->instructions.count * 3 / 4 && spy.heartbeats == loads);
    target.measured_seconds = ask;
    target.observer = &stopwatch;
    st_step_estimate estimate;
    ASSERT_OK(st_estimate_step(&target, program, &estimate, &error));
    ck_assert(estimate.measured && !plan->summary.estimate.measured && spy.loads == loads);
    ck_assert_double_eq_tol(1e3 * estimate.seconds, sum_ms, 1e-6);
    ck_assert_double_eq(estimate.roofline_seconds, plan->summary.estimate.seconds);
    release(&stopwatch, plan, workload);
}

TEST(calls_that_cannot_be_timed_are_not_called_measured) {
    st_error error;
    st_stopwatch stopwatch = spied_stopwatch(false);
    st_workload *workload = test_model(small_gpt);
    st_plan *plan = test_plan(workload, "checkpoint=none", ST_NO_BUDGET);
    st_target target = test_target;
    target.measured_seconds = ask;
    target.observer = &stopwatch;
    spy.room_bytes = 0;
    st_step_estimate estimate;
    ASSERT_OK(st_estimate_step(&target, &plan->program, &estimate, &error));
    ck_assert(!estimate.measured && estimate.seconds == plan->summary.estimate.seconds);
    release(&stopwatch, plan, workload);
}

TEST(the_swap_rate_is_that_of_a_round_trip) {
    st_stopwatch stopwatch = spied_stopwatch(false);
    double seconds = (ST_OP_SWAP_OUT + ST_OP_SWAP_IN + 2 * ST_OP_AWAIT) / 1e3;
    ck_assert_double_eq_tol(st_stopwatch_swap_rate(&stopwatch, 10000), 2 * 8192 / seconds, 1e-3);
    release(&stopwatch, NULL, NULL);
}

/* A GPU that computes nothing. A run has a latency, and the clock climbs with the work done. */
static struct {
    double call_ms, worked_ms, run_ms;
    int runs;
} gpu;

static const double latency_ms = 0.01, climb_ms = 300;

static double share_of_full_speed(void) {
    return fmin(1, 0.25 + gpu.worked_ms / climb_ms);
}

static st_status run_on_gpu(st_device *device, int32_t first, int32_t end, st_error *error) {
    (void)device, (void)error;
    gpu.run_ms = latency_ms + (end - first) * gpu.call_ms / share_of_full_speed();
    gpu.worked_ms += gpu.run_ms;
    gpu.runs++;
    return ST_OK;
}

static st_status finish_on_gpu(st_device *device, st_step_time *time, st_error *error) {
    (void)device, (void)error;
    *time = (st_step_time){.phase_ms = {gpu.run_ms}, .clock_mhz = 1000 * share_of_full_speed()};
    return ST_OK;
}

static st_stopwatch gpu_stopwatch(double call_ms, double worked_ms) {
    st_stopwatch stopwatch = spied_stopwatch(false);
    spy.functions.run = spy.functions.rehearse = run_on_gpu;
    spy.functions.finish = finish_on_gpu;
    gpu.call_ms = call_ms;
    gpu.worked_ms = worked_ms;
    return stopwatch;
}

/* Each size makes another call, which the stopwatch does not know yet. */
static double ms_of_a_call(st_stopwatch *stopwatch, int64_t size) {
    st_operand values = {ST_F32, ST_SHAPE(size), {1}, 0, 0};
    st_instruction call = {.op = ST_OP_EXP, .input_count = 1, .output_count = 1};
    call.inputs = call.outputs = &values;
    gpu.runs = 0;
    return 1e3 * st_stopwatch_seconds(stopwatch, &call);
}

TEST_EACH(a_call_on_a_gpu_is_not_charged_the_latency_of_a_run, 3) {
    const double call_ms[] = {0.003, 0.05, 1};
    st_stopwatch stopwatch = gpu_stopwatch(call_ms[iteration], climb_ms);
    ck_assert_double_eq_tol(ms_of_a_call(&stopwatch, 1) / call_ms[iteration], 1, 0.15);
    release(&stopwatch, NULL, NULL);
}

TEST(a_gpu_is_settled_for_the_first_call_and_again_only_if_it_has_cooled) {
    st_stopwatch stopwatch = gpu_stopwatch(2, 0);
    ck_assert_double_eq_tol(ms_of_a_call(&stopwatch, 1), 2 + latency_ms, 1e-9);
    ck_assert_double_eq_tol(ms_of_a_call(&stopwatch, 2), 2 + latency_ms, 1e-9);
    ck_assert_int_lt(gpu.runs, 10);
    gpu.worked_ms = 0;
    ck_assert_double_eq_tol(ms_of_a_call(&stopwatch, 3), 2 + latency_ms, 1e-9);
    release(&stopwatch, NULL, NULL);
}
