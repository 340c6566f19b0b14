/* The solver's problems and solutions as lines of JSON. The solver itself checks every index. */
#include "harness/runner/solving.h"

#include "core/text/json.h"
#include "core/text/json_io.h"
#include "strategies/solver/problem.h"

#include <stdlib.h>

static int32_t count_of(const json_t *array) {
    return (int32_t)json_array_size(array);
}

static bool read_ids(st_pool *pool, const json_t *array, st_solver_ids *ids) {
    int32_t *items = ST_NEW(pool, int32_t, count_of(array));
    for (int32_t i = 0; items && i < count_of(array); i++)
        items[i] = (int32_t)json_integer_value(json_array_get(array, i));
    *ids = (st_solver_ids){items, count_of(array)};
    return items;
}

static bool read_problem(st_pool *pool, const json_t *json, st_solver_problem *problem) {
    const json_t *all_nodes = json_object_get(json, "nodes");
    const json_t *all_values = json_object_get(json, "values");
    st_solver_node *nodes = ST_NEW(pool, st_solver_node, count_of(all_nodes));
    st_solver_value *values = ST_NEW(pool, st_solver_value, count_of(all_values));
    *problem = (st_solver_problem){nodes, values, count_of(all_nodes), count_of(all_values), 0};
    bool ok = nodes && values;
    for (int32_t v = 0; ok && v < problem->value_count; v++) {
        const json_t *value = json_array_get(all_values, v);
        values[v].bytes = st_json_integer_at(value, "bytes");
        values[v].kept = st_json_flag_at(value, "kept");
    }
    for (int32_t n = 0; ok && n < problem->node_count; n++) {
        const json_t *node = json_array_get(all_nodes, n);
        nodes[n].cost = st_json_number_at(node, "cost");
        nodes[n].workspace_bytes = st_json_integer_at(node, "workspace_bytes");
        nodes[n].once = st_json_flag_at(node, "once");
        ok = read_ids(pool, json_object_get(node, "inputs"), &nodes[n].inputs) &&
             read_ids(pool, json_object_get(node, "outputs"), &nodes[n].outputs) &&
             read_ids(pool, json_object_get(node, "after"), &nodes[n].after);
    }
    return ok;
}

static bool read_options(st_pool *pool, const json_t *json, st_solver_options *options) {
    const json_t *all_starts = json_object_get(json, "starts");
    st_solver_sequence *starts = ST_NEW(pool, st_solver_sequence, count_of(all_starts));
    *options = (st_solver_options){.budget_bytes = st_json_integer_at(json, "budget_bytes"),
                                   .seed = (uint64_t)st_json_integer_at(json, "seed"),
                                   .moves = st_json_integer_at(json, "moves"),
                                   .starts = starts,
                                   .start_count = count_of(all_starts)};
    for (int32_t s = 0; starts && s < options->start_count; s++) {
        const json_t *runs = json_array_get(all_starts, s);
        st_solver_step *steps = ST_NEW(pool, st_solver_step, count_of(runs));
        if (!steps)
            return false;
        for (int32_t i = 0; i < count_of(runs); i++)
            steps[i] = (st_solver_step){ST_SOLVER_COMPUTE,
                                        (int32_t)json_integer_value(json_array_get(runs, i))};
        starts[s] = (st_solver_sequence){steps, count_of(runs)};
    }
    return starts;
}

static st_status solve(st_pool *pool, const json_t *json, FILE *output, st_error *error) {
    st_solver_problem problem;
    st_solver_options options;
    if (!read_problem(pool, json, &problem) || !read_options(pool, json, &options))
        return ST_OUT_OF_MEMORY(error);
    st_solver_solution solution;
    ST_TRY(st_solve(&problem, &options, pool, &solution, error));
    json_t *runs = json_array();
    for (int32_t i = 0; i < solution.sequence.count; i++)
        runs = st_json_append(runs, json_integer(solution.sequence.steps[i].id));
    json_t *reply =
        json_pack("{so sI}", "runs", runs, "peak_bytes", (json_int_t)solution.peak_bytes);
    const char *text = st_json_print(pool, reply, JSON_COMPACT);
    json_decref(reply);
    if (!text)
        return ST_OUT_OF_MEMORY(error);
    fprintf(output, "%s\n", text);
    return ST_OK;
}

static st_status solve_line(const char *line, FILE *output, st_error *error) {
    json_t *json;
    if (!st_json_parse(line, &json))
        return ST_OUT_OF_MEMORY(error);
    st_pool pool = {0};
    st_status status = json_is_object(json)
                           ? solve(&pool, json, output, error)
                           : ST_FAIL(error, ST_BAD_INPUT, "a problem is not a JSON object");
    st_pool_release(&pool);
    json_decref(json);
    return status;
}

st_status st_solve_lines(FILE *input, FILE *output, st_error *error) {
    char *line = NULL;
    size_t capacity = 0;
    st_status status = ST_OK;
    while (status == ST_OK && getline(&line, &capacity, input) > 0)
        status = solve_line(line, output, error);
    free(line);
    return status;
}
