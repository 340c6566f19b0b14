#include "strategies/solver/tasks.h"

/* Added to each run, as a share of the mean node's cost, so that free runs do not pile up. */
#define RUN_CHARGE 1e-3

static bool add_node(st_tasks *tasks, int32_t n, int32_t *reader, st_pool *pool) {
    const st_solver_node *node = &tasks->problem->nodes[n];
    int32_t *inputs = ST_NEW(pool, int32_t, node->inputs.count), count = 0;
    if (!inputs)
        return false;
    for (int32_t i = 0; i < node->inputs.count; i++) {
        int32_t v = node->inputs.items[i];
        if (reader[v] != n + 1)
            inputs[count++] = v;
        reader[v] = n + 1;
    }
    st_solver_task *task = &tasks->items[tasks->count++];
    *task = (st_solver_task){.step = {ST_SOLVER_COMPUTE, n},
                             .inputs = {inputs, count},
                             .outputs = node->outputs,
                             .after = node->after,
                             .charge = node->cost,
                             .workspace_bytes = node->workspace_bytes,
                             .least_runs = 1,
                             .once = node->once};
    for (int32_t i = 0; i < node->outputs.count; i++) {
        int32_t v = node->outputs.items[i];
        tasks->maker[v] = n;
        tasks->bytes[v] = tasks->problem->values[v].bytes;
        task->output_bytes += tasks->bytes[v];
        task->overwrites |= tasks->problem->values[v].overwrites.count > 0;
    }
    for (int32_t i = 0; i < node->after.count; i++)
        if (!ST_PUSH(pool, &tasks->items[node->after.items[i]].before, n))
            return false;
    return true;
}

static bool add_swap(st_tasks *tasks, int32_t v, double seconds, st_pool *pool) {
    int32_t *ids = ST_NEW(pool, int32_t, 2);
    if (!ids)
        return false;
    ids[0] = v;
    ids[1] = tasks->value_count++;
    st_solver_ids value = {ids, 1}, twin = {ids + 1, 1};
    tasks->swap_out[v] = tasks->count;
    tasks->items[tasks->count++] = (st_solver_task){
        .step = {ST_SOLVER_SWAP_OUT, v}, .inputs = value, .outputs = twin, .charge = seconds};
    tasks->items[tasks->count++] = (st_solver_task){.step = {ST_SOLVER_SWAP_IN, v},
                                                    .inputs = twin,
                                                    .outputs = value,
                                                    .charge = seconds,
                                                    .output_bytes = tasks->bytes[v]};
    return true;
}

bool st_tasks_create(st_tasks *tasks, const st_solver_problem *problem, double bytes_per_second,
                     double exposed, st_pool *pool) {
    int32_t swap_count = 0;
    for (int32_t v = 0; bytes_per_second > 0 && v < problem->value_count; v++)
        swap_count += problem->values[v].swappable;
    *tasks = (st_tasks){.problem = problem,
                        .items = ST_NEW(pool, st_solver_task, problem->node_count + 2 * swap_count),
                        .value_count = problem->value_count,
                        .bytes = ST_NEW(pool, int64_t, problem->value_count + swap_count),
                        .maker = ST_NEW(pool, int32_t, problem->value_count),
                        .swap_out = ST_NEW(pool, int32_t, problem->value_count)};
    int32_t *reader = ST_NEW(pool, int32_t, problem->value_count);
    if (!tasks->items || !tasks->bytes || !tasks->maker || !tasks->swap_out || !reader)
        return false;
    double total = 0;
    for (int32_t n = 0; n < problem->node_count; n++) {
        total += problem->nodes[n].cost;
        if (!add_node(tasks, n, reader, pool))
            return false;
    }
    for (int32_t v = 0; swap_count > 0 && v < problem->value_count; v++)
        if (problem->values[v].swappable &&
            !add_swap(tasks, v, exposed * (double)tasks->bytes[v] / bytes_per_second, pool))
            return false;
    for (int32_t t = 0; t < tasks->count; t++)
        tasks->items[t].charge =
            tasks->items[t].charge / (total > 0 ? total : 1) + RUN_CHARGE / problem->node_count;
    return true;
}

int32_t st_task_of_step(const st_tasks *tasks, st_solver_step step) {
    if (step.action == ST_SOLVER_COMPUTE)
        return step.id;
    return tasks->swap_out[step.id] + (step.action == ST_SOLVER_SWAP_IN);
}
