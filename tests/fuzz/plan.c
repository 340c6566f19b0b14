/* Replays a plan file on the CPU's target, for the model of tests/formats/1 or a smaller one. */
#include "kernels/devices.h"
#include "strategies/plan_file.h"
#include "suite/load.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static const char *const models[] = {
    "gpt:layers=2,width=8,heads=2,seq=64,batch=2,vocab=8",
    "gpt:layers=4,width=16,heads=2,seq=32,batch=2,vocab=32",
};

static st_problem problem_for(const char *model) {
    static st_device *device;
    static st_workload *workloads[ST_COUNT(models)];
    int index = model && strcmp(model, models[1]) == 0;
    st_workload_spec spec = {.model = models[index],
                             .training.learning_rate = ST_DEFAULT_LEARNING_RATE};
    st_error error;
    if (!device && st_device_create("cpu", &(st_device_options){.threads = 1}, &device, &error))
        abort();
    if (!workloads[index] && st_workload_create(&spec, &workloads[index], &error))
        abort();
    return (st_problem){.workload = workloads[index], &device->target, ST_NO_BUDGET};
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    json_t *file = json_loadb((const char *)bytes, count, 0, NULL);
    if (!file)
        return 0;
    st_problem problem =
        problem_for(json_string_value(json_object_get(json_object_get(file, "model"), "name")));
    st_plan *plan = NULL;
    bool replanned;
    st_error error = {0};
    if (fuzz_taken(st_plan_from_json(&problem, file, &plan, &replanned, &error), &error))
        st_plan_destroy(plan);
    json_decref(file);
    return 0;
}
