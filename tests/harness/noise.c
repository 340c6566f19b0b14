/* The whole search under each kind of noise. STEPTUNE_SEEDS=200 gives the figures in the docs. */
#include "tests/harness/scenes.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>

TEST_EACH(the_race_finds_the_best_and_knows_how_sure_it_is, 12) {
    const char *asked = getenv("STEPTUNE_SEEDS");
    const test_scene *scene = &test_scenes[iteration];
    test_score score = test_play(scene, asked ? atoi(asked) : 20);
    printf("%-20s close %3d spent %4.1f%% (%4.1f%%) time %3d gain %3d others %.1f%% reach %.1f%% "
           "first %d lone %d\n",
           scene->name, score.close, 100 * score.spent, 100 * score.most_spent, score.time_covered,
           score.gain_covered, 100 * score.others_covered, 100 * score.reach, score.first_steps,
           score.lone_visits);
}
