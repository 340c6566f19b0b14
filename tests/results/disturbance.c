/* Which visits count as disturbed, given what was measured beside them. */
#include "results/analysis/disturbance.h"
#include "tests/support/test.h"

#include <math.h>

enum { STEPS = 20 };

/* Steps of 10 ms, give or take `scatter`; the first takes `first_ms`. */
static st_visit_summary make_visit(st_load load, double scatter, double first_ms) {
    double ms[STEPS] = {first_ms}, scratch[STEPS];
    for (int i = 1; i < STEPS; i++)
        ms[i] = 10 * (1 + scatter * (i % 3 - 1));
    st_visit_summary visit = st_summarize_visit(ms, STEPS, scratch);
    visit.load = load;
    return visit;
}

static const struct {
    st_load before, after;
    double scatter, first_ms; /* in the new run */
    const char *cause;        /* NULL if it is undisturbed */
} scenes[] = {
    {{0, 0, 0}, {0.01, 0.02, 0.01}, 0.01, 10, NULL},
    {{0, 0, 0}, {0, 0.5, 0}, 0.01, 10, "throughout the new run, other programs used 50%"},
    {{0, 0.5, 0}, {0, 0.5, 0}, 0.01, 10, "other programs"},
    {{0, 0, 0}, {0, 0, 0.2}, 0.01, 10, "hypervisor took away 20%"},
    {{0, 0, 0}, {0.4, 0, 0}, 0.01, 10, "40% of its time waiting"},
    {{0.5, 0, 0}, {0.6, 0, 0}, 0.01, 10, NULL}, /* more threads than cores, in both */
    {{0, 0, 0}, {0.2, 0, 0}, 0.01, 60, NULL},   /* one step did all the waiting */
    {{NAN, NAN, NAN}, {NAN, NAN, NAN}, 0.02, 10, NULL},
    {{NAN, NAN, NAN}, {NAN, NAN, NAN}, 0.2, 10, "steps scattered"},
    {{0, 0, 0}, {0, 0, 0}, 0.2, 10, NULL}, /* the machine is known to have been idle */
};

TEST_EACH(a_busy_machine_is_told_from_the_normal_state, ST_COUNT(scenes)) {
    st_visit_summary before = make_visit(scenes[iteration].before, 0.01, 10);
    st_visit_summary after =
        make_visit(scenes[iteration].after, scenes[iteration].scatter, scenes[iteration].first_ms);
    st_disturbance found[ST_SIDES] = {0};
    st_mark_disturbed(&(st_timed_pair){{&before, &after}, .visit_counts = {1, 1}}, 1, found);
    st_pool pool = {0};
    const char *cause = scenes[iteration].cause;
    const char *said = st_explain_disturbance(&pool, &found[ST_AFTER], ST_AFTER);
    ck_assert(after.disturbed == (cause != NULL));
    ck_assert_msg(cause ? strstr(said, cause) && strstr(said, "record it again") : !*said, "%s",
                  said);
    st_pool_release(&pool);
}

TEST_EACH(a_run_that_was_often_disturbed_is_not_trusted_in_between, 4) {
    st_visit_summary before = make_visit((st_load){0}, 0.01, 10), after[6];
    for (int v = 0; v < 6; v++)
        after[v] = make_visit((st_load){.neighbour_share = v < iteration ? 0.5 : 0}, 0.01, 10);
    st_disturbance found[ST_SIDES] = {0};
    st_mark_disturbed(&(st_timed_pair){{&before, after}, .visit_counts = {1, 6}}, 1, found);
    ck_assert(!before.disturbed);
    for (int v = 0; v < 6; v++)
        ck_assert(after[v].disturbed == (v < iteration || iteration > 2));
}
