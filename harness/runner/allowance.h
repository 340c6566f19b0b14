/* A runner's memory as its rank sees it, whatever program the runner is: how much a plan may take,
 * and which limit is to blame when it runs out. */
#pragma once

#include "kernels/cpu/limits.h"

#include <jansson.h>
#include <stddef.h>

typedef struct {
    pid_t runner;
    int host_ranks; /* that share the host */
    int threads;    /* that the runner computes on */
    bool outside;   /* it is not steptune's own, and so allocates as it goes */
} st_tenant;

/* What a plan may take beyond what the runner holds now. Under a limit, that leaves a margin for
 * what no plan counts. */
st_room st_allowance(const st_tenant *tenant);

/* If the reply is an error that tells of a lack of the host's memory, has it begin with
 * ST_NO_MEMORY and name the limit. */
void st_explain_reply(const st_tenant *tenant, json_t *reply);

/* How a runner came to give no reply. */
typedef enum { ST_OOM_KILLED, ST_DIED, ST_STALLED } st_runner_fate;

/* Adds to the message if memory is, or may be, the cause. The runner must not be reaped yet. */
void st_explain_fate(pid_t runner, st_runner_fate fate, char *message, size_t capacity);
