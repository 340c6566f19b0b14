/* Proposers name the candidates to try. Each is a small function, and a row of a list in
 * proposers.c. A contest's next wave comes from the first in that list that has anything new, so a
 * later one has its turn only once all that the earlier ones named has been planned and timed. */
#pragma once

#include "harness/tuner/trials.h"

/* Adds each contest's next trials to `tuner->wave`. There may be none. */
st_status st_choose_wave(st_tuner *tuner, st_error *error);

/* It calls `st_propose` for any number of keys. Naming one again does no harm. */
typedef st_status st_proposer(st_tuner *tuner, int32_t contest, st_error *error);

st_proposer st_propose_starts, st_propose_everything, st_propose_neighbours, st_propose_seeds,
    st_propose_microbatches, st_propose_the_one;

/* sweeps.c: whether the contest's space is too large for a race to plan all of it. */
bool st_samples_space(const st_tuner *tuner, int32_t contest);

/* seeds.c: whether it is a further seed whose plan promises too little to be timed. */
bool st_is_poor_seed(const st_tuner *tuner, const st_trial *trial);

static inline const st_surveyed_workload *st_workload_of(const st_tuner *tuner, int32_t contest) {
    return &tuner->survey.workloads[tuner->contests.items[contest].workload];
}

/* The trial that leads a contest's race, or NULL. */
static inline const st_trial *st_leader_of(const st_tuner *tuner, int32_t contest) {
    int32_t leader = tuner->race ? st_race_leader(tuner->race, contest) : -1;
    return leader < 0 ? NULL : tuner->racing.items[leader];
}
