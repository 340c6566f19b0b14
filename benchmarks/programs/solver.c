/* The solver on the public rematerialisation graphs at 80% of their peak, and on training graphs.
 * Usage: benchmark_solver DIRECTORY [SEED]. Exits with 1 if a target is missed. */
#include "tests/strategies/solver_problems.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MAX_SECONDS 10.0

/* The least extra compute in table 1 of the FastSA paper, which prints one decimal. */
static const struct {
    const char *name;
    double percent;
} published[] = {
    {"fcn8", 0.1},
    {"resnet50", 0.3},
    {"random_layered_100", 0.3},
    {"random_layered_250", 0.0},
    {"random_layered_500", 2.3},
    {"random_layered_1000", 2.5},
};

static double number(const json_t *object, const char *key, const char *other_key) {
    const json_t *value = json_object_get(object, key);
    return json_number_value(value ? value : json_object_get(object, other_key));
}

/* NetworkX's node-link format, in which the random graphs and the networks have different keys. */
static void read_graph(const json_t *root, test_problem *problem) {
    const json_t *nodes = json_object_get(root, "nodes"), *links = json_object_get(root, "links");
    const json_t *order = json_object_get(json_object_get(root, "graph"), "order");
    int32_t count = (int32_t)json_array_size(nodes);
    test_problem_create(problem, count);
    int32_t *ids = ST_NEW(&problem->pool, int32_t, count);
    for (int32_t n = 0; ids && n < count; n++) {
        ids[n] = order ? (int32_t)json_integer_value(json_array_get(order, n)) : n;
        size_t index;
        const json_t *item;
        json_array_foreach (nodes, index, item)
            if (number(item, "id", "name") == ids[n])
                test_add_node(problem, number(item, "cost_cpu", "duration"),
                              (int64_t)number(item, "cost_ram", "out_cost"));
        json_array_foreach (links, index, item)
            if (number(item, "target", "1") == ids[n])
                for (int32_t source = 0, id = (int32_t)number(item, "source", "0"); source < n;
                     source++)
                    if (ids[source] == id)
                        test_add_input(problem, source);
    }
}

static bool measure(const char *name, test_problem *problem, int percent, uint64_t seed,
                    double most_extra) {
    st_solver_options options = {.budget_bytes = INT64_MAX, .seed = seed};
    st_solver_solution plain, solution;
    st_error error;
    st_status status = st_solve(&problem->problem, &options, &problem->pool, &plain, &error);
    clock_t start = clock();
    if (status == ST_OK) {
        options.budget_bytes = plain.peak_bytes * percent / 100;
        status = st_solve(&problem->problem, &options, &problem->pool, &solution, &error);
    }
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    st_pool_release(&problem->pool);
    if (status != ST_OK) {
        fprintf(stderr, "%s: %s\n", name, error.message);
        return false;
    }
    double extra = 100 * (solution.cost / plain.cost - 1);
    bool met = solution.fits && extra < most_extra && seconds < MAX_SECONDS;
    printf("%-20s %6d %14lld %6d%% %6.1f%% %7.2f%% %8.2f%s\n", name, problem->problem.node_count,
           (long long)plain.peak_bytes, percent,
           100.0 * (double)solution.peak_bytes / (double)plain.peak_bytes, extra, seconds,
           met ? "" : "  missed");
    return met;
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) {
        fputs("usage: benchmark_solver DIRECTORY [SEED]\n", stderr);
        return 2;
    }
    uint64_t seed = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
    bool met = true;
    test_problem problem;
    puts("graph                 nodes     plain peak  budget    peak    extra  seconds");
    for (int i = 0; i < ST_COUNT(published); i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%s.json", argv[1], published[i].name);
        json_error_t error;
        json_t *root = json_load_file(path, 0, &error);
        if (!root) {
            printf("%-20s skipped: %s\n", published[i].name, error.text);
            continue;
        }
        read_graph(root, &problem);
        json_decref(root);
        met &= measure(published[i].name, &problem, 80, seed, published[i].percent + 0.05);
    }
    static const int cases[][2] = {{12, 50}, {200, 50}, {200, 25}, {200, 10}, {2000, 50}};
    for (int i = 0; i < ST_COUNT(cases); i++) {
        test_training_problem(&problem, cases[i][0]);
        met &= measure("training", &problem, cases[i][1], seed, 100);
    }
    return !met;
}
