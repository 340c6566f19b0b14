/* Imports a model and readies it for training. */
#include "suite/load.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    static const char *const dims[] = {"batch=2", "seq=4"};
    st_workload_spec spec = {.model = fuzz_file("model.onnx", bytes, count), .dims = dims};
    /* The size of an axis that the model lacks would be refused. */
    spec.dim_count = memmem(bytes, count, "\x12\x03seq", 5) ? 2 : 0;
    st_workload *workload = NULL;
    st_error error = {0};
    if (fuzz_taken(st_workload_create(&spec, &workload, &error), &error))
        st_workload_destroy(workload);
    return 0;
}
