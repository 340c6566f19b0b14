/* What a command is to work on: the command line's one workload, or those of its suite file. A
 * workload is a model, its data, how it is trained and what to try on it. It has a setup for each
 * combination of the sizes that --dim lists, and a runner has one setup open at a time. */
#pragma once

#include "harness/settings/settings.h"

typedef struct {
    const st_settings *settings; /* its first setup's */
    int first_setup, setup_count;
} st_workload_entry;

/* What holds for the whole run is the same in all of their settings. */
typedef struct {
    st_pool pool;
    ST_LIST(st_workload_entry) list;
    ST_LIST(st_settings *) setups;
} st_workloads;

/* `given` is the command line's. That overrides a workload's keys in a suite file, and those
 * override the file's shared ones. Release the pool even if this fails. */
st_status st_workloads_read(const st_settings *given, st_workloads *workloads, st_error *error);

static inline const st_settings *st_run_settings(const st_workloads *workloads) {
    return workloads->setups.items[0];
}
