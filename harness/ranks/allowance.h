/* A runner's memory as its rank sees it, whatever program the runner is: how much a plan may take,
 * and which limit is to blame when it runs out. */
#pragma once

#include "core/base/error.h"
#include "kernels/cpu/limits.h"

typedef struct {
    pid_t runner;
    int host_ranks; /* that share the host */
    int threads;    /* that the runner computes on */
    bool has_arena; /* else it allocates as it goes, and its heap has gaps */
} st_tenant;

/* What a plan may take beyond what the runner holds now. Under a limit, that leaves a margin for
 * what no plan counts. */
st_room st_allowance(const st_tenant *tenant);

/* Has a runner's failure of ST_NO_MEMORY name the limit. */
void st_explain_lack(const st_tenant *tenant, st_error *failure);

/* How a runner came to give no reply. */
typedef enum { ST_OOM_KILLED, ST_DIED, ST_STALLED } st_runner_fate;

/* Changes the failure if memory is, or may be, the cause, and returns its status. The runner must
 * not be reaped yet. */
st_status st_explain_fate(pid_t runner, st_runner_fate fate, st_error *failure);
