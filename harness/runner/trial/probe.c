/* Reads the probes' table ("strategies/step/probes.h") after each step, and sums it by layer. */
#include "harness/runner/trial/probe.h"

#include "core/text/json.h"

#include <math.h>
#include <string.h>

/* The norms of the layers, from those of their parameters. Unlike hypot's, this sum keeps NaN. */
static json_t *sum_by_layer(const st_layers *layers, const float *norms, double *squares) {
    memset(squares, 0, (size_t)layers->layers.count * sizeof *squares);
    for (int32_t i = 0; i < layers->parameters.count; i++)
        squares[layers->parameters.items[i].layer] += (double)norms[i] * norms[i];
    json_t *sums = json_array();
    for (int32_t layer = 0; layer < layers->layers.count; layer++)
        sums = st_json_append(sums, st_json_number(sqrt(squares[layer])));
    return sums;
}

/* A member's row has its own gradients' norms, then the averaged ones', then the outputs'. */
static bool add_step(const st_layers *layers, const float *row, double *scratch, json_t *reply) {
    int64_t parameters = layers->parameters.count;
    json_t *outputs = json_array();
    for (int32_t layer = 0; layer < layers->layers.count; layer++)
        outputs = st_json_append(outputs, st_json_number(row[2 * parameters + layer]));
    return json_array_append_new(json_object_get(reply, "output_norms"), outputs) == 0 &&
           json_array_append_new(json_object_get(reply, "norms"),
                                 sum_by_layer(layers, row, scratch)) == 0 &&
           json_array_append_new(json_object_get(reply, "averaged_norms"),
                                 sum_by_layer(layers, row + parameters, scratch)) == 0;
}

static st_status probe(st_pool *pool, const st_plan *plan, st_executor *executor, int32_t steps,
                       json_t *replies, st_error *error) {
    const st_layers *layers = &plan->layers;
    const st_binding *table = plan->program.leaves.items;
    while (table->tensor->role != ST_ROLE_STATE || !table->tensor->name ||
           strcmp(table->tensor->name, ST_PROBE_TABLE) != 0)
        table++;
    float *rows = ST_NEW(pool, float, st_elements(table->tensor));
    double *scratch = ST_NEW(pool, double, layers->layers.count);
    size_t row_length = 2 * (size_t)layers->parameters.count + (size_t)layers->layers.count;
    if (!rows || !scratch || !replies)
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(st_executor_reset(executor, 0, error));
    for (int32_t step = 0; step < steps; step++) {
        ST_TRY(st_executor_restore(executor, table, error)); /* an earlier NaN would stay */
        ST_TRY(st_executor_step(executor, NULL, &(st_step){0}, error));
        ST_TRY(st_executor_read(executor, table, 0, st_take_values, rows, error));
        for (size_t member = 0; member < json_array_size(replies); member++)
            if (!add_step(layers, rows + member * row_length, scratch,
                          json_array_get(replies, member)))
                return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

st_status st_run_probe(st_pool *pool, const st_execution *execution, int32_t steps,
                       json_t **replies, st_error *error) {
    st_executor *executor = NULL;
    ST_TRY(st_executor_create(execution, &executor, error));
    const st_layers *layers = &execution->plan->layers;
    json_t *names = json_array(), *made = json_array();
    for (int32_t i = 0; i < layers->layers.count; i++)
        names = st_json_append(names, st_json_text(layers->layers.items[i].name));
    for (int member = 0; member < (execution->group ? execution->group->size : 1); member++)
        made = st_json_append(made, json_pack("{sO s[] s[] s[]}", "layers", names, "norms",
                                              "averaged_norms", "output_norms"));
    json_decref(names);
    st_status status = probe(pool, execution->plan, executor, steps, made, error);
    st_executor_destroy(executor);
    if (status == ST_OK)
        *replies = made;
    else
        json_decref(made);
    return status;
}
