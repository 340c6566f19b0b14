/* How often a comparison raises an alarm, on simulated runs. With STEPTUNE_SEEDS=N each case takes
 * N seeds and prints its rates. */
#include "results/analysis/change.h"
#include "core/random.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_VISITS = 7, STEPS = 20 };

typedef struct {
    const char *name;
    double step, correlation; /* deviations are relative */
    double spikes;            /* the share of steps that take up to three times as long */
    double visit, run;        /* their offsets */
    bool heavy;               /* a visit's offset is Student's t with 5 degrees of freedom */
    bool race;
    bool quiet; /* enough for a slowdown of 10% to stand out */
} noise_model;

static const noise_model models[] = {
    {"independent", .step = 0.03, .quiet = true},
    {"correlated", .step = 0.015, .correlation = 0.7, .quiet = true},
    {"spikes", .step = 0.02, .spikes = 0.1, .quiet = true},
    {"offsets", .step = 0.01, .visit = 0.007, .run = 0.007, .quiet = true},
    {"heavy offsets", .step = 0.01, .visit = 0.005, .heavy = true, .quiet = true},
    {"race", .step = 0.015, .correlation = 0.3, .spikes = 0.02, .visit = 0.005, .race = true,
     .quiet = true},
    {"wide offsets", .step = 0.01, .visit = 0.015, .run = 0.01},
    {"noisy", .step = 0.08, .correlation = 0.5, .spikes = 0.05, .visit = 0.02, .run = 0.01},
};

static const struct {
    int32_t candidates, seeds;
} sizes[] = {{1, 60}, {2, 40}, {4, 60}, {30, 20}, {1000, 2}};

typedef struct {
    uint64_t key, drawn;
} generator;

static double normal(generator *random) {
    return st_random_normal(random->key, random->drawn++);
}

static double uniform(generator *random) {
    return st_random_uniform(~random->key, random->drawn++);
}

static st_visit_summary simulate_visit(const noise_model *model, double level, int32_t steps,
                                       generator *random) {
    double squares = 0, ms[STEPS], scratch[STEPS], wander = normal(random);
    for (int i = 0; model->heavy && i < 5; i++)
        squares += pow(normal(random), 2) / 5;
    level += model->visit * normal(random) / (model->heavy ? sqrt(squares) : 1);
    for (int32_t i = 0; i < steps; i++) {
        wander =
            model->correlation * wander + sqrt(1 - pow(model->correlation, 2)) * normal(random);
        ms[i] = exp(level + model->step * wander);
        ms[i] *= uniform(random) < model->spikes ? 1 + 2 * uniform(random) : 1;
    }
    return st_summarize_visit(ms, steps, scratch);
}

/* In a race the first three are finalists, and a third of the others get one or two steps. */
static void simulate_run(const noise_model *model, int side, st_timed_pair *pairs, int32_t count,
                         st_visit_summary *visits, generator *random) {
    double offset = model->run * normal(random);
    for (int32_t i = 0; i < count; i++) {
        bool finalist = model->race && i < 3;
        int32_t steps = !model->race                           ? STEPS
                        : finalist || uniform(random) > 1 / 3. ? 10
                                                               : 1 + i % 2;
        pairs[i].visits[side] = visits;
        pairs[i].visit_counts[side] = finalist ? MOST_VISITS : 1;
        for (int32_t v = 0; v < pairs[i].visit_counts[side]; v++)
            *visits++ = simulate_visit(model, offset + i % 5, v > 2 ? 5 : steps, random);
    }
}

static bool raises_alarm(st_timed_pair *pairs, int32_t count) {
    st_change whole;
    if (!st_judge_changes(pairs, count, 1, 0.05, &whole))
        ck_abort();
    for (int32_t i = 0; i < count; i++)
        whole.regressed |= pairs[i].change.regressed;
    return whole.regressed;
}

static void slow_down(st_visit_summary *visits, int32_t count) {
    for (int32_t i = 0; i < count; i++)
        visits[i].level += log(1.1);
}

TEST_EACH(noise_seldom_raises_an_alarm_and_a_slowdown_does, ST_COUNT(models)) {
    const noise_model *model = &models[iteration];
    const char *asked = getenv("STEPTUNE_SEEDS");
    double runs = 0, false_alarms = 0, ones = 0, alls = 0;
    for (int s = 0; s < ST_COUNT(sizes); s++) {
        int32_t count = sizes[s].candidates, room = count + 3 * MOST_VISITS;
        int32_t seeds = asked ? (int32_t)strtol(asked, NULL, 10) : sizes[s].seeds;
        st_pool pool = {0};
        st_timed_pair *pairs = ST_NEW(&pool, st_timed_pair, count);
        st_visit_summary *before = ST_NEW(&pool, st_visit_summary, room),
                         *after = ST_NEW(&pool, st_visit_summary, room);
        double alarms = 0, one = 0, all = 0;
        for (int32_t seed = 0; seed < seeds; seed++) {
            generator random = {.key = st_random_key((uint64_t)count, (uint64_t)seed)};
            simulate_run(model, ST_BEFORE, pairs, count, before, &random);
            simulate_run(model, ST_AFTER, pairs, count, after, &random);
            int32_t first = pairs->visit_counts[ST_AFTER];
            alarms += raises_alarm(pairs, count);
            slow_down(after, first);
            one += raises_alarm(pairs, count) && pairs->change.regressed;
            slow_down(after + first, room - first);
            all += raises_alarm(pairs, count);
        }
        if (asked)
            fprintf(stderr, "%-14s %4d: false %4.1f%%, one %3.0f%%, all %3.0f%%\n", model->name,
                    count, 100 * alarms / seeds, 100 * one / seeds, 100 * all / seeds);
        else
            ck_assert_double_le(alarms, ceil(0.05 * seeds) + 1);
        runs += seeds;
        false_alarms += alarms;
        ones += one;
        alls += all;
        st_pool_release(&pool);
    }
    ck_assert_double_lt(false_alarms / runs, 0.05);
    ck_assert_double_ge(ones / runs, model->quiet ? 0.9 : 0);
    ck_assert_double_ge(alls / runs, model->quiet ? 0.95 : 0.2);
}

static st_visit_summary steady_visit(double ms) {
    return simulate_visit(&(noise_model){.step = 0.005}, log(ms), STEPS, &(generator){.key = 1});
}

static st_change judge_lone(st_visit_summary *before, int32_t before_count, st_visit_summary *after,
                            int32_t after_count) {
    st_timed_pair pair = {{before, after}, .visit_counts = {before_count, after_count}};
    st_change whole;
    ck_assert(st_judge_changes(&pair, 1, 1, 0.05, &whole));
    return whole;
}

TEST(a_disturbed_time_is_only_an_upper_bound) {
    st_visit_summary quiet = steady_visit(10), busy = steady_visit(20), slow = steady_visit(30);
    busy.disturbed = true;
    st_change change = judge_lone(&quiet, 1, &busy, 1);
    ck_assert(change.disturbed && change.verdict == ST_CHANGE_INCONCLUSIVE && change.low == 0);
    change = judge_lone(&busy, 1, &quiet, 1);
    ck_assert(change.disturbed && change.verdict == ST_CHANGE_INCONCLUSIVE && isinf(change.high));
    ck_assert(judge_lone(&busy, 1, &slow, 1).regressed);
}

TEST(undisturbed_visits_speak_for_their_candidate) {
    st_visit_summary before = steady_visit(10), after[] = {steady_visit(11.4), steady_visit(11)};
    after[0].disturbed = true;
    st_change change = judge_lone(&before, 1, after, 2);
    ck_assert(change.regressed && !change.disturbed);
    ck_assert_double_eq_tol(change.ratio, 1.1, 1e-6);
}

TEST_EACH(undisturbed_candidates_speak_for_their_workload_unless_they_are_few, 5) {
    st_visit_summary before = steady_visit(10), after[4];
    st_timed_pair pairs[4];
    for (int i = 0; i < 4; i++) {
        after[i] = steady_visit(i < iteration ? 20 : 11);
        after[i].disturbed = i < iteration;
        pairs[i] = (st_timed_pair){{&before, &after[i]}, .visit_counts = {1, 1}};
    }
    st_change whole;
    ck_assert(st_judge_changes(pairs, 4, 1, 0.05, &whole));
    ck_assert(whole.regressed == (iteration <= 2) && whole.disturbed == (iteration > 2));
    ck_assert(iteration > 2 || fabs(whole.ratio - 1.1) < 1e-6);
    for (int i = 0; i < 4; i++)
        ck_assert(pairs[i].change.regressed == (i >= iteration));
}

TEST(more_visits_narrow_an_interval_further_than_more_steps_can) {
    enum { MANY = 2000 };
    static double ms[MANY], scratch[MANY];
    generator random = {.key = 2};
    for (int i = 0; i < MANY; i++)
        ms[i] = exp(0.005 * normal(&random));
    st_visit_summary one = st_summarize_visit(ms, MANY, scratch), several[8];
    for (int v = 0; v < ST_COUNT(several); v++)
        several[v] = simulate_visit(&(noise_model){.step = 0.005}, 0, 5, &random);
    double high = judge_lone(&one, 1, &one, 1).high;
    ck_assert_double_gt(high, 1.03);
    ck_assert_double_lt(judge_lone(several, 8, several, 8).high, high);
}

TEST(visits_of_one_step_show_their_noise_together) {
    st_visit_summary visits[ST_SIDES][5];
    generator random = {.key = 3};
    for (int side = 0; side < ST_SIDES; side++)
        for (int v = 0; v < 5; v++)
            visits[side][v] =
                simulate_visit(&(noise_model){.step = 0.003}, side * log(1.075), 1, &random);
    ck_assert(judge_lone(visits[ST_BEFORE], 5, visits[ST_AFTER], 5).regressed);
}

/* A machine on which 30 steps in a row now and then take half as long again, unmeasured. */
typedef struct {
    generator random;
    int32_t burst_left;
} bursty_machine;

static st_visit_summary visit_amid_bursts(bursty_machine *machine, double usual_ms, int32_t steps) {
    double ms[STEPS], scratch[STEPS];
    for (int32_t i = 0; i < steps; i++) {
        if (machine->burst_left-- <= 0)
            machine->burst_left = uniform(&machine->random) < 0.005 ? 30 : 0;
        ms[i] =
            usual_ms * exp(0.015 * normal(&machine->random)) * (machine->burst_left > 0 ? 1.5 : 1);
    }
    return st_summarize_visit(ms, steps, scratch);
}

static const struct {
    int32_t candidates, rounds, steps;
} searches[] = {{4, 1, STEPS}, {40, 1, STEPS}, {6, 6, 3}, {40, 2, 3}};

static bool raises_alarm_amid_bursts(int search, uint64_t seed, double slowdown) {
    static st_visit_summary visits[ST_SIDES][40][6];
    st_timed_pair pairs[40];
    int32_t count = searches[search].candidates, rounds = searches[search].rounds;
    for (int side = 0; side < ST_SIDES; side++) {
        bursty_machine machine = {.random.key = st_random_key(seed, (uint64_t)side)};
        for (int32_t v = 0; v < rounds; v++)
            for (int32_t i = 0; i < count; i++)
                visits[side][i][v] = visit_amid_bursts(&machine, side == ST_AFTER ? slowdown : 1,
                                                       searches[search].steps);
    }
    for (int32_t i = 0; i < count; i++)
        pairs[i] = (st_timed_pair){{visits[ST_BEFORE][i], visits[ST_AFTER][i]},
                                   .visit_counts = {rounds, rounds}};
    return raises_alarm(pairs, count);
}

TEST_EACH(bursts_seldom_raise_an_alarm_or_hide_a_slowdown, ST_COUNT(searches)) {
    int alarms = 0, found = 0;
    for (uint64_t seed = 0; seed < 150; seed++) {
        alarms += raises_alarm_amid_bursts(iteration, seed, 1);
        found += raises_alarm_amid_bursts(iteration, seed, 1.1);
    }
    ck_assert_int_le(alarms, 5);
    ck_assert_int_ge(found, 120);
}

static st_visit_summary visit_with_slow_start(int slow_steps) {
    double ms[STEPS], scratch[STEPS];
    for (int i = 0; i < STEPS; i++)
        ms[i] = (i < slow_steps ? 15 : 10) + 0.05 * (i % 2);
    return st_summarize_visit(ms, STEPS, scratch);
}

TEST(a_lone_visit_goes_by_its_calm_steps_and_by_the_bursts_of_the_other_run) {
    st_visit_summary calm = visit_with_slow_start(0), mostly = visit_with_slow_start(15),
                     wholly = visit_with_slow_start(STEPS);
    ck_assert_double_eq_tol(judge_lone(&calm, 1, &mostly, 1).ratio, 1, 0.01);
    ck_assert(!judge_lone(&mostly, 1, &wholly, 1).regressed);
    ck_assert(judge_lone(&calm, 1, &wholly, 1).regressed);
}
