/* Reads a suite file into the list of workloads that `tune` would start on. */
#include "harness/cli/arguments.h"
#include "harness/settings/workloads.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    char *arguments[] = {"steptune", "tune", (char *)fuzz_file("suite.yaml", bytes, count), "-o",
                         "unwritten.h5"};
    st_pool pool = {0};
    const st_command *command;
    st_settings settings;
    st_workloads workloads;
    st_error error = {0};
    if (st_parse_arguments(&pool, ST_COUNT(arguments), arguments, &command, &settings, &error) !=
        ST_OK)
        abort();
    fuzz_taken(st_workloads_read(&settings, &workloads, &error), &error);
    st_pool_release(&workloads.pool);
    st_pool_release(&pool);
    return 0;
}
