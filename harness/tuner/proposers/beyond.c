/* The last proposer. Once a search has its leader, this asks what more memory would be worth to it:
 * a step more, and all that it could want. Those plans are timed only for comparison, and only if
 * the device has room. */
#include "harness/tuner/proposers/proposers.h"

#include <math.h>

/* A larger plan that the planner puts less far ahead is no step. */
static const double least_gain = 0.02;

static bool trades_memory(st_knob knob) {
    return st_knob_class_of(knob) == ST_CLASS_MEMORY ||
           st_knob_class_of(knob) == ST_CLASS_SHARDING || knob == ST_KNOB_MICROBATCHES ||
           knob == ST_KNOB_SOLVER_SEED;
}

/* How many knobs of that kind differ; -1 if anything else does. */
static int distance(const st_trial_key *a, const st_trial_key *b, bool in_memory_knobs) {
    int count = 0;
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++) {
        if (a->candidate.values[knob] == b->candidate.values[knob])
            continue;
        if (in_memory_knobs ? !trades_memory(knob) : st_knob_class_of(knob) != ST_CLASS_EXECUTION)
            return -1;
        count++;
    }
    return a->setup == b->setup ? count : -1;
}

static bool misses_budget(const st_trial *trial) {
    return st_fate(trial) == ST_STATUS_OVER_BUDGET && trial->row.planned_peak_bytes >= 0;
}

/* If the leader needs nothing done to fit, the budget may still have kept out a knob that takes
 * memory, such as a compiler. */
static st_trial_key key_without_budget(const st_contest *contest, st_trial_key key) {
    st_candidate usual = st_candidate_default();
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        key.candidate.values[knob] = (trades_memory(knob) ? &usual : &key.candidate)->values[knob];
    const st_trial *same = NULL, *other = NULL;
    for (int32_t i = 0; i < contest->trials.count; i++) {
        const st_trial *each = contest->trials.items[i];
        int apart = distance(&each->key, &key, false);
        same = apart == 0 ? each : same;
        other = apart == 1 && misses_budget(each) ? each : other;
    }
    return same && other && st_fate(same) == ST_STATUS_OK && same->row.swapped_bytes == 0
               ? other->key
               : key;
}

/* The smallest that missed the budget, is the leader but for how it saves memory, and is not
 * predicted to be as slow. Of equal ones, the most like the leader. */
static const st_trial *find_next_larger(const st_tuner *tuner, const st_contest *contest,
                                        const st_trial *leader) {
    const st_trial *found = NULL;
    for (int32_t i = 0; i < contest->trials.count; i++) {
        const st_trial *each = contest->trials.items[i];
        int apart = distance(&each->key, &leader->key, true);
        if (apart < 0 || !misses_budget(each) || each->row.swapped_bytes > 0 ||
            st_uses_solver(each) ||
            each->row.predicted_ms > (1 - least_gain) * leader->row.predicted_ms)
            continue;
        int64_t more_bytes = found ? st_held_bytes(tuner, each) - st_held_bytes(tuner, found) : -1;
        if (more_bytes < 0 ||
            (more_bytes == 0 && apart < distance(&found->key, &leader->key, true)))
            found = each;
    }
    return found;
}

/* A plan that fills its budget is made again for a quarter more, or for half the way to what the
 * plain plan needs. */
static st_status propose_step(st_tuner *tuner, int32_t contest, const st_trial *leader,
                              int64_t room, st_error *error) {
    st_contest *own = &tuner->contests.items[contest];
    int64_t gap = st_workload_of(tuner, contest)->unconstrained_bytes - own->budget_bytes;
    bool fills = (st_uses_solver(leader) || leader->row.swapped_bytes > 0) && gap > 1;
    const st_trial *model = fills ? leader : find_next_larger(tuner, own, leader);
    if (!model)
        return ST_OK;
    int64_t bytes =
        fills ? own->budget_bytes + (int64_t)fmin((double)gap / 2, (double)own->budget_bytes / 4)
              : room;
    st_trial_key key = model->key;
    key.contest = contest;
    return st_propose_unlisted(tuner, &key, bytes < room ? bytes : room,
                               &own->baselines[ST_BASELINE_MORE_MEMORY], error);
}

/* Where a larger budget was given, that is the next step. */
st_status st_propose_beyond(st_tuner *tuner, int32_t contest, st_error *error) {
    st_contest *own = &tuner->contests.items[contest];
    const st_trial *leader = own->is_closing ? NULL : st_leader_of(tuner, contest);
    own->is_closing |= leader != NULL;
    ST_TRY(st_propose_by_hand(tuner, contest, error));
    if (!leader || tuner->settings->objective == ST_OBJECTIVE_MEMORY)
        return ST_OK;
    int64_t room = tuner->survey.share_bytes;
    room = room > own->budget_bytes ? room : own->budget_bytes;
    st_trial_key key = key_without_budget(own, leader->key);
    key.contest = contest;
    const st_trial *listed = st_trial_find(tuner, &key);
    own->is_unbound = listed && listed->progress == ST_ADMITTED &&
                      st_fate(listed) == ST_STATUS_OK && listed->row.swapped_bytes == 0;
    if (own->is_unbound)
        return ST_OK;
    ST_TRY(st_propose_unlisted(tuner, &key, room, &own->baselines[ST_BASELINE_NO_BUDGET], error));
    return own->larger < 0 ? propose_step(tuner, contest, leader, room, error) : ST_OK;
}
