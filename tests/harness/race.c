/* The race on a virtual clock, against made-up candidates whose true times are known. */
#include "harness/race/race.h"
#include "core/random.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>

enum { MAX_TRIALS = 500, MAX_RANKS = 8, SEEDS = 200, EXHAUSTIVE_STEPS = 2 + 20, MAX_STEPS = 64 };

typedef struct {
    uint64_t key, draws;
    int trials, ranks, slow_rank;
    double truth[MAX_TRIALS]; /* seconds */
    int64_t peak_bytes[MAX_TRIALS];
    double noise, drift;
    bool waits; /* the race is told how long its visits take */
    int fails;  /* this trial always does; or -1 */

    st_race *race;
    double busy_seconds;
    int visits[MAX_TRIALS];
} course;

static double normal(course *c) {
    return st_random_normal(c->key, c->draws++);
}

/* True times are uniform over 1 to 1.5, and the cost model errs by 15%. */
static course usual_course(uint64_t seed, int trials) {
    course c = {st_random_key(7, seed), .trials = trials, .ranks = 4, .slow_rank = (int)(seed % 4),
                .noise = 0.05,          .drift = 0.05,    .fails = -1};
    for (int i = 0; i < trials; i++)
        c.truth[i] = 1 + st_random_uniform(c.key, 1000000 + (uint64_t)i) / 2;
    return c;
}

typedef struct {
    double ends; /* 0 while it is idle */
    double whole_ms, step_ms[MAX_STEPS];
    int64_t count;
} lane;

/* The machine's speed wanders by `drift` either way, over about the length of a race. */
static void visit(course *c, int rank, const st_visit_request *order, double now, lane *result) {
    *result = (lane){.ends = now + 1e-6};
    c->visits[order->trial]++;
    for (int64_t step = 0; step < order->warmup + order->steps && order->trial != c->fails;
         step++) {
        double phase = result->ends / 50 + (double)(c->key % 100);
        double seconds = c->truth[order->trial] * (rank == c->slow_rank ? 1.3 : 1) *
                         (1 + c->drift * sin(phase)) * (1 + c->noise * normal(c));
        result->ends += seconds;
        c->busy_seconds += seconds;
        result->whole_ms += 1e3 * seconds;
        if (step >= order->warmup)
            result->step_ms[result->count++] = 1e3 * seconds;
        if (result->count == 1 && order->cutoff_ms > 0 && 1e3 * seconds > order->cutoff_ms)
            break;
    }
}

static void run_until_over(course *c, double *now) {
    st_error error;
    lane lanes[MAX_RANKS] = {0};
    for (;;) {
        int soonest = -1;
        for (int rank = 0; rank < c->ranks; rank++) {
            st_visit_request order;
            if (lanes[rank].ends == 0 && st_race_ask(c->race, rank, &order))
                visit(c, rank, &order, *now, &lanes[rank]);
            if (lanes[rank].ends > 0 && (soonest < 0 || lanes[rank].ends < lanes[soonest].ends))
                soonest = rank;
        }
        if (soonest < 0)
            break;
        *now = lanes[soonest].ends;
        lanes[soonest].ends = 0;
        ASSERT_OK(st_race_tell(c->race, soonest, lanes[soonest].step_ms, lanes[soonest].count,
                               c->waits * lanes[soonest].whole_ms, &(int64_t){0}, &error));
    }
    ck_assert(st_race_is_over(c->race));
}

/* Returns the winner. The caller destroys the race. */
static int run_race(course *c) {
    st_error error;
    ASSERT_OK(st_race_create(&(st_race_options){c->ranks, 1, 1, .warmup = -1}, &c->race, &error));
    for (int i = 0; i < c->trials; i++) {
        st_race_trial trial = {.features = {log(1e3 * c->truth[i]) + 0.15 * normal(c)},
                               .work = 1,
                               .peak_bytes = c->peak_bytes[i],
                               .may_win = true};
        ASSERT_OK(st_race_enter(c->race, &trial, &(int32_t){0}, &error));
    }
    double now = 0;
    ASSERT_OK(st_race_begin_heats(c->race, &error));
    run_until_over(c, &now);
    ASSERT_OK(st_race_begin_final(c->race, &error));
    run_until_over(c, &now);
    ASSERT_OK(st_race_conclude(c->race, &error));
    return st_race_leader(c->race, 0, 0);
}

TEST(the_pick_is_within_2_percent_for_15_percent_of_the_steps) {
    int close = 0, flagged = 0, slandered = 0;
    double most_spent = 0, mean_spent = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        course c = usual_course(seed, MAX_TRIALS);
        int winner = run_race(&c);
        double best = INFINITY, exhaustive = 0;
        for (int i = 0; i < c.trials; i++) {
            best = fmin(best, c.truth[i]);
            exhaustive += EXHAUSTIVE_STEPS * c.truth[i];
        }
        close += c.truth[winner] <= 1.02 * best;
        most_spent = fmax(most_spent, c.busy_seconds / exhaustive);
        mean_spent += c.busy_seconds / exhaustive / SEEDS;
        for (int rank = 0; rank < c.ranks; rank++) {
            bool slow;
            st_race_slowdown(c.race, rank, &slow);
            *(rank == c.slow_rank ? &flagged : &slandered) += slow;
        }
        st_race_destroy(c.race);
    }
    printf("race: %d of %d picks within 2%%, for %.1f%% of exhaustive search (at most %.1f%%)\n",
           close, SEEDS, 100 * mean_spent, 100 * most_spent);
    ck_assert_int_ge(close, SEEDS * 95 / 100);
    ck_assert_double_le(most_spent, 0.15);
    ck_assert_int_eq(flagged, SEEDS);
    ck_assert_int_eq(slandered, 0);
}

static int count_ties(double second_truth) {
    int ties = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        course c = usual_course(seed, 20);
        for (int i = 0; i < c.trials; i++)
            c.truth[i] = i == 0 ? 1 : i == 1 ? second_truth : c.truth[i] + 0.2;
        int winner = run_race(&c);
        ties += st_race_ties(c.race, 0, winner) || st_race_ties(c.race, 1, winner);
        st_race_destroy(c.race);
    }
    return ties;
}

TEST(equally_fast_candidates_tie_and_clearly_different_ones_do_not) {
    int equal = count_ties(1), different = count_ties(1.12);
    printf("race: %d of %d equal pairs tie, and %d pairs that are 12%% apart\n", equal, SEEDS,
           different);
    ck_assert_int_ge(equal, SEEDS * 90 / 100);
    ck_assert_int_le(different, SEEDS / 10);
}

/* The first is a fifth faster than the others, at two seconds a step. Each needs two visits, so
 * among so few there is less to save. */
TEST(a_few_slow_candidates_take_half_the_steps) {
    int right = 0;
    double spent = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        course c = usual_course(seed, 10);
        c.ranks = 2;
        c.slow_rank = -1;
        for (int i = 0; i < c.trials; i++)
            c.truth[i] = i == 0 ? 2 : 2.4 + c.truth[i] / 10;
        right += run_race(&c) == 0;
        double exhaustive = 0;
        for (int i = 0; i < c.trials; i++)
            exhaustive += EXHAUSTIVE_STEPS * c.truth[i];
        spent += c.busy_seconds / exhaustive / SEEDS;
        st_race_destroy(c.race);
    }
    printf("race: %d of %d slow races won by the fastest, for %.0f%% of exhaustive search\n", right,
           SEEDS, 100 * spent);
    ck_assert_int_ge(right, SEEDS * 90 / 100);
    ck_assert_double_le(spent, 0.5);
}

TEST_EACH(a_slow_candidate_is_timed_if_it_is_the_smallest_unless_the_wait_has_grown_long, 2) {
    course c = usual_course(1, 100);
    c.waits = iteration;
    c.ranks = c.waits ? 1 : c.ranks; /* so that the wait is over a minute */
    c.slow_rank = c.waits ? -1 : c.slow_rank;
    for (int i = 0; i < c.trials; i++) {
        c.truth[i] = i < 50 ? 4 : c.truth[i];
        c.peak_bytes[i] = i == 7 ? 1 : 2;
    }
    run_race(&c);
    int passed_over = 0;
    for (int i = 0; i < 50; i++)
        passed_over += st_race_standing(c.race, i).passed_over && c.visits[i] == 0;
    ck_assert_int_eq(c.visits[7], c.waits ? 0 : 2);
    ck_assert_int_ge(passed_over, 45);
    st_race_destroy(c.race);
}

TEST_EACH(a_candidate_that_fails_is_not_tried_for_ever_and_never_wins, 6) {
    course c = usual_course(2, 6);
    c.fails = iteration;
    c.truth[c.fails] = 0.5;
    ck_assert_int_ne(run_race(&c), c.fails);
    ck_assert_int_le(c.visits[c.fails], c.ranks);
    st_race_destroy(c.race);
}
