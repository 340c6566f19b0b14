/* Loads a plan as `steptune run` does, and takes one step for each line of standard input, so that
 * a benchmark can alternate single steps of several sides. Its arguments are those of steptune,
 * from `run` on. Each step is answered by a line of JSON.
 *
 * With --avx2 before `run`, it keeps our kernels and oneDNN's to AVX2, as most processors must. */
#include "core/base/clock.h"
#include "harness/cli/arguments.h"
#include "harness/runner/trial/executor.h"
#include "harness/settings/workloads.h"
#include "kernels/cpu/cpu.h"
#include "kernels/devices.h"
#include "strategies/plan_file.h"
#include "strategies/planner.h"
#include "suite/load.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    bool only_avx2;
    st_pool pool;
    st_workloads workloads;
    st_workload *workload;
    st_device *device;
    st_plan *plan;
    st_executor *executor;
} stepper;

static st_status create_device(stepper *self, const st_settings *setup, st_error *error) {
    st_device_options options = {.threads = (int)setup->threads};
    if (!self->only_avx2)
        return st_device_create(setup->device, &options, &self->device, error);
    setenv("DNNL_MAX_CPU_ISA", "AVX2", 1);
    for (int set = 0; set < st_cpu_instruction_set_count(); set++)
        if (strcmp(st_cpu_instruction_set_name(set), "AVX2") == 0)
            return st_cpu_create_with(&options, set, &self->device, error);
    return ST_FAIL(error, ST_FAILED, "this CPU has no AVX2");
}

static st_status create_plan(stepper *self, const st_settings *setup, st_error *error) {
    st_problem problem = {self->workload, &self->device->target,
                          st_budget_resolve(setup->budgets.items, 0, ST_NO_BUDGET), .ranks = 1};
    st_candidate candidate = st_space_at(&setup->listed, 0);
    if (!setup->plan_path)
        return st_plan_create(&problem, &candidate, &self->plan, error);
    json_t *file = json_load_file(setup->plan_path, 0, NULL);
    st_status status = st_plan_from_json(&problem, file, &self->plan, &(bool){0}, error);
    json_decref(file);
    return status;
}

static st_status load(stepper *self, int count, char **arguments, st_error *error) {
    const st_command *command;
    st_settings given;
    ST_TRY(st_parse_arguments(&self->pool, count, arguments, &command, &given, error));
    ST_TRY(st_workloads_read(&given, &self->workloads, error));
    const st_settings *setup = st_run_settings(&self->workloads);
    ST_TRY(st_workload_create(&setup->workload, &self->workload, error));
    ST_TRY(create_device(self, setup, error));
    ST_TRY(create_plan(self, setup, error));
    st_execution execution = {.device = self->device, self->workload, self->plan};
    ST_TRY(st_executor_create(&execution, &self->executor, error));
    return st_executor_reset(self->executor, 0, error);
}

/* `wall_ms` also has what the harness does around the step, such as writing the batch. */
static st_status serve(const stepper *self, st_error *error) {
    for (int letter; (letter = getchar()) != EOF;) {
        if (letter != '\n')
            continue;
        st_step step;
        double started = st_clock_seconds();
        ST_TRY(st_executor_step(self->executor, NULL, &step, error));
        double wall_ms = 1e3 * (st_clock_seconds() - started);
        if (!isfinite(step.loss))
            return ST_FAIL(error, ST_FAILED, "the loss is not finite");
        printf("{\"step_ms\": %.6f, \"wall_ms\": %.6f, \"loss\": %.9g, \"peak_bytes\": %lld}\n",
               step.step_ms, wall_ms, step.loss, (long long)self->plan->summary.planned_peak_bytes);
        fflush(stdout);
    }
    return ST_OK;
}

int main(int count, char **arguments) {
    stepper self = {.only_avx2 = count > 1 && strcmp(arguments[1], "--avx2") == 0};
    count -= self.only_avx2;
    arguments += self.only_avx2;
    st_error error = {0};
    bool ok = load(&self, count, arguments, &error) == ST_OK && serve(&self, &error) == ST_OK;
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    st_executor_destroy(self.executor);
    st_plan_destroy(self.plan);
    if (self.device)
        st_device_destroy(self.device);
    st_workload_destroy(self.workload);
    st_pool_release(&self.workloads.pool);
    st_pool_release(&self.pool);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
