/* Reads a suite file into the list of workloads that `tune` would start on. */
#include "harness/settings/workloads.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    char *arguments[] = {"steptune", "tune", (char *)fuzz_file("suite.yaml", bytes, count), "-o",
                         "unwritten.h5"};
    st_options options;
    st_job_list job;
    st_error error = {0};
    if (st_options_parse(ST_COUNT(arguments), arguments, &options, &error) != ST_OK)
        abort();
    fuzz_taken(st_job_read(&options, &job, &error), &error);
    st_job_release(&job);
    st_options_release(&options);
    return 0;
}
