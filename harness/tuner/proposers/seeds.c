/* The solver's search is random, but takes seconds. So once all else is done, one of its candidates
 * gets the further seeds that the runner offers, and the best two of their plans are timed. */
#include "harness/tuner/proposers/proposers.h"

enum { TIMED_SEEDS = 2 };

/* Ranks measure different costs, so time is taken relative to the work that every plan has. */
static bool promises_more(const st_tuner *tuner, const st_trial *a, const st_trial *b) {
    if (a->row.status != b->row.status)
        return a->row.status == ST_STATUS_OK;
    if (a->row.status != ST_STATUS_OK || tuner->settings->objective == ST_OBJECTIVE_MEMORY)
        return a->row.planned_peak_bytes < b->row.planned_peak_bytes;
    return a->overhead_share < b->overhead_share;
}

static bool pays_for_budget(const st_trial *trial) {
    return trial->row.recomputed_flops > 0 || trial->row.swapped_bytes > 0;
}

static bool may_gain(const st_tuner *tuner, const st_trial *trial) {
    const st_trial_row *row = &trial->row;
    if (!st_uses_solver(trial) || row->excluded)
        return false;
    if (row->status == ST_STATUS_OVER_BUDGET)
        return row->lower_bound_bytes <= row->budget_bytes;
    return row->status == ST_STATUS_OK &&
           (pays_for_budget(trial) || tuner->settings->objective == ST_OBJECTIVE_MEMORY);
}

/* The race's leader if the solver made it, else the solver's most promising plan; or NULL. */
static const st_trial *choose_trial(const st_tuner *tuner, int32_t contest) {
    const st_trials *trials = &tuner->contests.items[contest].trials;
    const st_trial *leader = tuner->race ? st_leader_of(tuner, contest) : NULL, *best = NULL;
    if (leader && (may_gain(tuner, leader) || !pays_for_budget(leader)))
        return may_gain(tuner, leader) ? leader : NULL;
    for (int32_t i = 0; i < trials->count; i++)
        if (may_gain(tuner, trials->items[i]) &&
            (!best || promises_more(tuner, trials->items[i], best)))
            best = trials->items[i];
    return best;
}

st_status st_propose_seeds(st_tuner *tuner, int32_t contest, st_error *error) {
    st_contest *own = &tuner->contests.items[contest];
    const st_trial *chosen = own->is_seeded ? NULL : choose_trial(tuner, contest);
    const st_space *further = &st_workload_of(tuner, contest)->capabilities->further;
    own->is_seeded = true;
    if (!chosen || st_is_listed(tuner, chosen->key.setup, ST_KNOB_SOLVER_SEED))
        return ST_OK;
    for (int i = 0; i < further->counts[ST_KNOB_SOLVER_SEED]; i++) {
        st_trial_key key = {contest, chosen->key.setup, chosen->key.candidate};
        key.candidate.values[ST_KNOB_SOLVER_SEED] = further->values[ST_KNOB_SOLVER_SEED][i];
        ST_TRY(st_propose(tuner, &key, error));
        if (!ST_PUSH(&tuner->pool, &own->seeds, st_trial_find(tuner, &key)))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

bool st_is_poor_seed(const st_tuner *tuner, const st_trial *trial) {
    const st_trials *seeds = &tuner->contests.items[trial->key.contest].seeds;
    bool is_seed = false; /* so far, and so whether the other comes after it, and loses a tie */
    int ahead = 0;
    for (int32_t i = 0; i < seeds->count; i++) {
        const st_trial *other = seeds->items[i];
        is_seed |= other == trial;
        ahead += is_seed ? promises_more(tuner, other, trial) : !promises_more(tuner, trial, other);
    }
    return is_seed && ahead >= TIMED_SEEDS;
}
