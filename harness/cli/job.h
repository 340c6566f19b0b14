/* What `tune` is asked to do: the options, and a suite file if there is one, as a list of
 * workloads. The command line overrides a workload's own keys, and those override the file's shared
 * ones. */
#pragma once

#include "harness/cli/options.h"

#include <time.h>

typedef struct {
    st_pool pool;
    const st_options *options;     /* for the run as a whole */
    ST_LIST(st_options *) layered; /* those made from a file */
    ST_LIST(st_tuned_workload) workloads;
    ST_LIST(st_setup) setups;
    struct timespec started; /* by the clock that stamps files */
} st_job_list;

/* Release it even if this fails. */
st_status st_job_read(const st_options *given, st_job_list *job, st_error *error);
void st_job_release(st_job_list *job);
