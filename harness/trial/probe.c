/* Reads the probes' table ("strategies/step/probes.h") after each step, and sums it by layer. */
#include "harness/trial/probe.h"

#include <math.h>
#include <string.h>

typedef struct {
    const st_layers *layers;
    int ranks;
    float *table;
    double *own; /* [step, rank, layer] */
} prober;

static st_status take_table(void *context, const st_piece *piece, st_error *error) {
    (void)error;
    memcpy((float *)context + piece->first, piece->values, (size_t)piece->count * sizeof(float));
    return ST_OK;
}

/* Unlike hypot's, this sum keeps NaN. */
static void add_norm(double *norm, double part) {
    *norm = sqrt(*norm * *norm + part * part);
}

/* The whole batch's loss is the mean of the ranks', so their output gradients shrink by as much. */
static void sum_by_layer(const prober *self, int32_t step, st_flow *flow) {
    int64_t parameters = self->layers->parameters.count, layers = flow->layer_count;
    for (int rank = 0; rank < self->ranks; rank++) {
        const float *row = self->table + rank * (2 * parameters + layers);
        double *own = self->own + ((int64_t)step * self->ranks + rank) * layers;
        for (int64_t i = 0; i < parameters; i++) {
            int32_t layer = self->layers->parameters.items[i].layer;
            add_norm(&own[layer], row[i]);
            if (rank == 0)
                add_norm(&flow->norms[step * layers + layer], row[parameters + i]);
        }
        for (int64_t layer = 0; layer < layers; layer++)
            add_norm(&flow->output_norms[step * layers + layer],
                     (double)row[2 * parameters + layer] / self->ranks);
    }
}

static st_status probe(st_pool *pool, const st_execution *execution, st_executor *executor,
                       st_flow *flow, st_error *error) {
    const st_binding *table = execution->plan->program.leaves.items;
    while (table->tensor->role != ST_ROLE_STATE || !table->tensor->name ||
           strcmp(table->tensor->name, ST_PROBE_TABLE) != 0)
        table++;
    prober self = {&execution->plan->layers, execution->group ? execution->group->size : 1,
                   ST_NEW(pool, float, st_elements(table->tensor)), NULL};
    self.own = ST_NEW(pool, double, (int64_t)flow->step_count *self.ranks * flow->layer_count);
    if (!self.table || !self.own)
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(st_executor_reset(executor, 0, error));
    for (int32_t step = 0; step < flow->step_count; step++) {
        ST_TRY(st_executor_restore(executor, table, error)); /* an earlier NaN would stay */
        ST_TRY(st_executor_step(executor, NULL, &(st_step){0}, error));
        ST_TRY(st_executor_read(executor, table, 0, take_table, self.table, error));
        sum_by_layer(&self, step, flow);
    }
    st_flow_complete(flow, self.own, self.ranks);
    return ST_OK;
}

st_status st_run_probe(st_pool *pool, const st_execution *execution, int32_t steps, st_flow *flow,
                       st_error *error) {
    const st_layers *layers = &execution->plan->layers;
    if (!st_flow_allocate(pool, layers->layers.count, steps, flow))
        return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < flow->layer_count; i++)
        if (!(flow->layers[i] = st_pool_format(pool, "%s", layers->layers.items[i].name)))
            return ST_OUT_OF_MEMORY(error);
    st_executor *executor = NULL;
    ST_TRY(st_executor_create(execution, &executor, error));
    st_status status = probe(pool, execution, executor, flow, error);
    st_executor_destroy(executor);
    return status;
}
