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
