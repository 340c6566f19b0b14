/* Proposers name the candidates to try. Each is a small function, and a row of a list in
 * proposers.c. A contest's next wave comes from the first in that list that has anything new, so a
 * later one has its turn only once all that the earlier ones named has been planned and timed. */
#pragma once

#include "harness/tuner/trials.h"
#include "harness/tuner/winner.h"

/* Adds each contest's next trials to `tuner->wave`. There may be none. */
st_status st_choose_wave(st_tuner *tuner, st_error *error);

/* Likewise for a search that must stop: only the baselines that are still missing. */
st_status st_choose_last_wave(st_tuner *tuner, st_error *error);

/* The baselines by hand are beside that order. Each takes its next step as soon as its last is
 * planned, so that they are timed with the first wave. */
st_status st_advance_baselines(st_tuner *tuner, st_error *error);

/* A first wave holds all the candidates of a usual search. Later ones grow, so that many ranks
 * seldom wait for the last trial of one. */
enum { ST_FIRST_WAVE = 1024 };

/* It calls `st_propose` for any number of keys. Naming one again does no harm. */
typedef st_status st_proposer(st_tuner *tuner, int32_t contest, st_error *error);

st_proposer st_propose_starts, st_propose_everything, st_propose_neighbours, st_propose_seeds,
    st_propose_repairs, st_propose_explorers, st_propose_microbatches, st_propose_by_hand,
    st_propose_beyond, st_propose_sharded_starts, st_propose_the_one;

/* sweeps.c: whether the contest's space is too large for a race to plan all of it. */
bool st_samples_space(const st_tuner *tuner, int32_t contest);

/* Proposes one more candidate of such a space, which stands for all that were left out. */
st_status st_propose_unsampled(st_tuner *tuner, int32_t contest, st_trial **trial, st_error *error);

/* microbatches.c: whether the search may come to counts of them that nobody listed. */
bool st_adds_microbatches(const st_tuner *tuner, int32_t contest);

/* The workload's space, with those of such counts that may help a race's leader. */
st_space st_space_of(const st_tuner *tuner, int32_t contest);

/* shardings.c: whether a space has several ways to shard. */
bool st_has_shardings(const st_space *space);

/* Whether the key's sharding is known to miss the budget, or is another's by another name. */
bool st_is_futile_sharding(const st_tuner *tuner, const st_trial_key *key);

/* Leaves in `space` only the sharding that has saved most in the contest, of those under which no
 * trial has failed. If there is none, it leaves all. */
void st_fix_thriftiest_sharding(const st_tuner *tuner, int32_t contest, st_space *space);

/* seeds.c: whether it is a further seed whose plan promises too little to be timed. */
bool st_is_poor_seed(const st_tuner *tuner, const st_trial *trial);

static inline const st_surveyed_workload *st_workload_of(const st_tuner *tuner, int32_t contest) {
    return &tuner->survey.workloads[tuner->contests.items[contest].workload];
}

/* The solver takes seconds, and more with each microbatch. So away from the leader, it gets no
 * other count of those than the leader's. */
static inline bool st_is_worth_solving(const st_tuner *tuner, const st_trial_key *key,
                                       const st_trial_key *leader) {
    const double *values = key->candidate.values;
    return values[ST_KNOB_CHECKPOINT] != ST_CHECKPOINT_SOLVER ||
           (st_suits_solver(tuner, key) &&
            values[ST_KNOB_MICROBATCHES] == leader->candidate.values[ST_KNOB_MICROBATCHES]);
}
