/* The problem as the annealer sees it, where a transfer is a task like any other: a swap out reads
 * a value and makes its twin on the host, of no size, from which a swap in makes the value. */
#pragma once

#include "strategies/solver/problem.h"

typedef ST_LIST(int32_t) st_id_list;

typedef struct {
    st_solver_step step;
    st_solver_ids inputs, outputs; /* without repeats */
    st_solver_ids after;
    st_id_list before; /* the tasks that have this one in `after` */
    double charge;     /* for a run, as a share of the cost of running every node once */
    int64_t output_bytes, workspace_bytes;
    int32_t least_runs;
    bool once, overwrites;
} st_solver_task;

typedef struct {
    const st_solver_problem *problem;
    st_solver_task *items; /* the nodes come first */
    int32_t count, value_count;
    int64_t *bytes;    /* by value, twins included */
    int32_t *maker;    /* by the problem's value: its node */
    int32_t *swap_out; /* by the problem's value: a task, with the swap in next to it; or 0 */
} st_tasks;

/* `exposed` is the share of a transfer's time to charge. False when memory runs out. */
bool st_tasks_create(st_tasks *tasks, const st_solver_problem *problem, double bytes_per_second,
                     double exposed, st_pool *pool);

int32_t st_task_of_step(const st_tasks *tasks, st_solver_step step);
