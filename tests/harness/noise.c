/* The whole search under each kind of noise. `scripts/benchmark.sh noise` runs more seeds. */
#include "core/base/pool.h"
#include "tests/harness/scenes.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* These are held to the targets. */
static const test_scene usual[] = {
    {.name = "steady"},
    {"slow first step", .first_step = 0.5},
    {"bursts", .bursts = 0.01, .burst_steps = 30},
    {"cold start", .cold = 0.5, .cold_steps = 40},
    {"drift", .drift = 0.1},
    {"a slow rank", .slow_rank = 0.3},
    {"heavy tails", .spikes = 0.1},
    {"pairs of knobs", .pair = 0.15},
    {"offsets of visits", .offsets = 0.015},
};

/* These may take more steps, and fail more often. */
static const test_scene harsh[] = {
    {"slow compiled steps", .compiling = 0.5},
    {"slow to settle", .settling = 0.5},
    {"a long cold start", .cold = 0.5, .cold_steps = 300},
    {"short bursts", .bursts = 0.05, .burst_steps = 5},
    {"dense bursts", .bursts = 0.03, .burst_steps = 30},
    {"all at once", 0.5, 0, 0.5, 0.01, 30, 0.5, 40, 0.1, 0.3, 0.1, 0.015, 0.15},
};

static int count_seeds(void) {
    const char *asked = getenv("STEPTUNE_SEEDS");
#ifdef __SANITIZE_ADDRESS__
    return asked ? (int)strtol(asked, NULL, 10) : 1;
#else
    return asked ? (int)strtol(asked, NULL, 10) : 40;
#endif
}

static void assert_share(int count, int seeds, double share) {
    ck_assert_int_ge(count, (int)floor(share * seeds));
}

static void play(const test_scene *scene, double close, double covered, double spent) {
    test_score score = test_play(scene, count_seeds());
    printf("%-20s %3d of %d picks within 2%%, for %4.1f%% of the step time (at most %4.1f%%); "
           "intervals of %4.1f%% hold %3d times, %3d gains and %.0f%% of all trials\n",
           scene->name, score.close, score.seeds, 100 * score.spent, 100 * score.most_spent,
           100 * score.reach, score.time_covered, score.gain_covered, 100 * score.others_covered);
    ck_assert_int_eq(score.first_steps, 0);
    ck_assert_int_eq(score.lone_visits, 0);
    if (score.seeds < 20) /* too few for a share to mean anything */
        return;
    assert_share(score.close, score.seeds, close);
    assert_share(score.time_covered, score.seeds, covered);
    assert_share(score.gain_covered, score.seeds, covered);
    ck_assert_double_ge(score.others_covered, covered);
    ck_assert_double_le(score.spent, spent);
    if (scene->drift == 0 && scene->cold == 0 && scene->bursts == 0)
        ck_assert_double_le(score.reach, 0.04); /* so that covering is no trick */
}

TEST_EACH(the_race_finds_the_best_and_knows_how_sure_it_is, ST_COUNT(usual) + ST_COUNT(harsh)) {
    if (iteration < ST_COUNT(usual))
        play(&usual[iteration], 0.95, 0.9, 0.1);
    else
        play(&harsh[iteration - ST_COUNT(usual)], 0.8, 0.75, 0.25);
}
