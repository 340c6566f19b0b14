/* The weights pass from one program to the other through host memory, by name. */
#include "harness/runner/trial/quality.h"

#include "core/base/map.h"

#include <math.h>

static bool is_learnt(const st_tensor *leaf) {
    return leaf->name && (leaf->role == ST_ROLE_PARAMETER || leaf->role == ST_ROLE_STATE);
}

static st_status carry_over(st_pool *pool, st_executor *executor, const st_program *trained,
                            st_graph *to, st_error *error) {
    st_map by_name = {0};
    for (int32_t t = 0; t < to->tensors.count; t++)
        if (is_learnt(to->tensors.items[t]) &&
            !st_map_put(pool, &by_name, to->tensors.items[t]->name, to->tensors.items[t]))
            return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < trained->leaves.count; i++) {
        const st_tensor *leaf = trained->leaves.items[i].tensor;
        st_tensor *twin = is_learnt(leaf) ? st_map_get(&by_name, leaf->name) : NULL;
        if (!twin)
            continue;
        float *values = ST_NEW(pool, float, st_elements(leaf));
        if (!values)
            return ST_OUT_OF_MEMORY(error);
        ST_TRY(st_executor_read(executor, trained->leaves.items, i, st_take_values, values, error));
        twin->value = values;
    }
    return ST_OK;
}

static st_status train(st_executor *executor, int64_t steps, st_error *error) {
    ST_TRY(st_executor_reset(executor, 0, error));
    for (int64_t i = 0; i < steps; i++) {
        st_step step;
        ST_TRY(st_executor_step(executor, NULL, &step, error));
    }
    return ST_OK;
}

/* A batch's loss is the mean over the targets that count, so it weighs as much as it has of them.
 * That of a batch with none is NaN. */
static st_status validate(st_executor *executor, const st_workload *workload, double *loss,
                          st_error *error) {
    ST_TRY(st_executor_reset(executor, 0, error));
    double sum = 0, all_targets = 0;
    for (int64_t batch = 0; batch < workload->validation_batches; batch++) {
        st_step step;
        int64_t targets;
        ST_TRY(st_executor_step(executor, NULL, &step, error));
        ST_TRY(st_workload_count_targets(workload, ST_FOR_VALIDATION, batch, &targets, error));
        sum += targets > 0 ? step.loss * (double)targets : 0;
        all_targets += (double)targets;
    }
    *loss = all_targets > 0 ? sum / all_targets : NAN;
    return ST_OK;
}

/* Every member of a group validates on all the data, so that the loss does not depend on its size.
 */
st_status st_run_quality(st_pool *pool, const st_execution *execution, int64_t steps,
                         st_plan *validation, double *loss, st_error *error) {
    st_executor *executor = NULL;
    ST_TRY(st_executor_create(execution, &executor, error));
    st_status status = train(executor, steps, error);
    if (status == ST_OK)
        status = carry_over(pool, executor, &execution->plan->program, validation->graph, error);
    st_executor_destroy(executor);
    ST_TRY(status);

    st_execution judging = *execution;
    judging.plan = validation;
    judging.group = NULL;
    judging.split = ST_FOR_VALIDATION;
    ST_TRY(st_executor_create(&judging, &executor, error));
    status = validate(executor, execution->workload, loss, error);
    st_executor_destroy(executor);
    return status;
}
