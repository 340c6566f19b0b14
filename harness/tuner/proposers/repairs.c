/* A plan that would be fast may just miss the budget. If another knob has been seen to save that
 * much memory on the leader, a race tries the two together. */
#include "harness/tuner/proposers/proposers.h"

#include <math.h>

enum { WAVE = 8, MOST_REPAIRS = 64 /* of a contest */ };

typedef struct {
    double value;
    double share; /* of the leader's peak that is left with it */
} saving;

/* The one knob in which they differ, or -1. */
static int sole_difference(const st_trial_key *a, const st_trial_key *b) {
    int found = -1, count = a->setup != b->setup ? 2 : 0;
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++) {
        if (a->candidate.values[knob] != b->candidate.values[knob]) {
            found = (int)knob;
            count++;
        }
    }
    return count == 1 ? found : -1;
}

/* For each knob, the value that saves most. The leader's neighbours have every mix of the knobs
 * that are meant to, so this is for the others. */
static void find_savings(const st_contest *contest, const st_trial *leader, saving *savings) {
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        savings[knob] = (saving){leader->key.candidate.values[knob], 1};
    for (int32_t i = 0; i < contest->trials.count; i++) {
        const st_trial *each = contest->trials.items[i];
        int knob = sole_difference(&each->key, &leader->key);
        double share =
            (double)each->row.planned_peak_bytes / (double)leader->row.planned_peak_bytes;
        if (knob >= 0 && share > 0 && share < savings[knob].share && knob != ST_KNOB_MICROBATCHES &&
            st_knob_class_of((st_knob)knob) != ST_CLASS_MEMORY &&
            st_knob_class_of((st_knob)knob) != ST_CLASS_LOSSY)
            savings[knob] = (saving){each->key.candidate.values[knob], share};
    }
}

/* Whether it might fit with all the savings that it does not have yet. */
static bool is_within_reach(const st_trial *miss, const saving *savings) {
    double bytes = (double)miss->row.planned_peak_bytes;
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        bytes *= miss->key.candidate.values[knob] == savings[knob].value ? 1 : savings[knob].share;
    return bytes > 0 && bytes <= 1.02 * (double)miss->row.budget_bytes;
}

st_status st_propose_repairs(st_tuner *tuner, int32_t contest, st_error *error) {
    st_contest *own = &tuner->contests.items[contest];
    if (tuner->settings->objective == ST_OBJECTIVE_MEMORY ||
        !st_race_wants_more(tuner->race, own->workload, own->level))
        return ST_OK;
    saving savings[ST_KNOB_COUNT];
    st_space space = st_space_of(tuner, contest);
    const st_trial *leader = st_leader_of(tuner, contest);
    find_savings(own, leader, savings);
    int most = (int)fmin(own->repairs + WAVE, MOST_REPAIRS);
    for (int32_t i = 0, count = own->trials.count; i < count; i++) {
        const st_trial *miss = own->trials.items[i];
        if (miss->row.status != ST_STATUS_OVER_BUDGET || !is_within_reach(miss, savings))
            continue;
        for (st_knob knob = 0; knob < ST_KNOB_COUNT && own->repairs < most; knob++) {
            st_trial_key key = miss->key;
            key.candidate.values[knob] = savings[knob].value;
            if (savings[knob].share == 1 || st_is_proposed(tuner, &key) ||
                st_is_futile_sharding(tuner, &key) || !st_space_holds(&space, &key.candidate) ||
                !st_is_worth_solving(tuner, &key, &leader->key))
                continue;
            st_race_knobs knobs = st_knobs_of(&key);
            st_forecast forecast = st_race_forecast(tuner->race, own->workload, own->level, &knobs);
            own->repairs += forecast.mean < forecast.reach;
            if (forecast.mean < forecast.reach)
                ST_TRY(st_propose(tuner, &key, error));
        }
    }
    return ST_OK;
}
