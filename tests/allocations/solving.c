/* The solver alone, on problems so small that it solves them exactly, as it does no real model. */
#include "core/base/hash.h"
#include "tests/allocations/sweep.h"
#include "tests/strategies/solver_problems.h"
#include "tests/support/test.h"

enum { NODES = 10 };

typedef struct {
    test_problem posed;
    st_solver_options options;
    st_pool pool;
    st_solver_solution solution;
} solving;

static st_status solve(void *context, st_error *error) {
    solving *self = context;
    return st_solve(&self->posed.problem, &self->options, &self->pool, &self->solution, error);
}

static uint64_t conclude(void *context, st_status status) {
    solving *self = context;
    st_solver_sequence sequence = self->solution.sequence;
    uint64_t hash = 0;
    if (status == ST_OK)
        hash = st_hash(self->solution.proved, sequence.steps,
                       (size_t)sequence.count * sizeof *sequence.steps);
    st_pool_release(&self->pool);
    return hash;
}

TEST_EACH(a_small_problem_is_solved_rightly_or_not_at_all, 4) {
    st_error error;
    solving self = {.options = {.budget_bytes = INT64_MAX, .moves = 200}};
    test_random_problem(&self.posed, NODES, (uint64_t)iteration);
    ASSERT_OK(solve(&self, &error));
    self.options.budget_bytes = self.solution.peak_bytes - 1;
    st_pool_release(&self.pool);
    test_sweep(&(test_work){"solving a small problem", &self, solve, .conclude = conclude});
    st_pool_release(&self.posed.pool);
}
