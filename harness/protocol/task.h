/* A task is a request together with what the ranks need to know to have it answered: who takes
 * part, for how long, and what to hold the reply to. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Who carries a task out. A group is the consecutive ranks that share a trial. */
typedef enum {
    ST_REACH_FIRST, /* the first rank of the group */
    ST_REACH_EACH,  /* all of the group, each by itself */
    ST_REACH_GROUP, /* all of the group, together */
    ST_REACH_ALL,   /* all ranks together */
} st_reach;

typedef struct {
    json_t *request; /* NULL only to open the runners. Whoever sends the task takes it */
    st_reach reach;
    int setup;              /* which model they must have open: "harness/settings/workloads.h" */
    bool checks_data;       /* in opening, the group's first runner reads all the data */
    const json_t *check;    /* that a trial's gradients must pass, or NULL */
    int64_t budget_bytes;   /* that a plan or a trial must meet, or 0 */
    double timeout_seconds; /* or 0 */
} st_task;
