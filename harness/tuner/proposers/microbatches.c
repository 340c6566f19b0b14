/* The last resort. Where the user did not list microbatches and nothing fits, each wave has more of
 * them, until something does. */
#include "harness/tuner/proposers/proposers.h"

#include "strategies/step/microbatch/microbatch.h"

#include <math.h>

static double microbatches_of(const st_trial *trial) {
    return trial->key.candidate.values[ST_KNOB_MICROBATCHES];
}

bool st_adds_microbatches(const st_tuner *tuner, int32_t contest) {
    int setup = st_asked(tuner, tuner->contests.items[contest].workload)->first_setup;
    return !st_is_listed(tuner, setup, ST_KNOB_MICROBATCHES) &&
           st_workload_of(tuner, contest)->space.counts[ST_KNOB_MICROBATCHES] == 1;
}

/* More microbatches only cost time once a plan fits, unless they save it from recomputing. */
st_space st_space_of(const st_tuner *tuner, int32_t contest) {
    enum { MOST_OVER_FEWEST = 4 };
    const st_contest *own = &tuner->contests.items[contest];
    st_space space = st_workload_of(tuner, contest)->space;
    const st_trial *by_hand = own->baselines[ST_BASELINE_MICROBATCHES],
                   *leader = st_leader_of(tuner, contest);
    if (!leader || !st_adds_microbatches(tuner, contest))
        return space;
    double fewest = by_hand && !by_hand->is_unlisted && st_fate(by_hand) != ST_STATUS_SKIPPED
                        ? microbatches_of(by_hand)
                        : 1,
           most = fewest;
    for (int32_t i = 0; i < own->trials.count; i++)
        if (own->trials.items[i]->progress == ST_ADMITTED &&
            st_fate(own->trials.items[i]) == ST_STATUS_OK)
            most = fmin(most, MOST_OVER_FEWEST * microbatches_of(own->trials.items[i]));
    most = fmax(most, microbatches_of(leader));
    for (int64_t count = 2, doubled = st_more_microbatches(leader->row.batch, 1);
         (double)count <= most; count++) {
        if (count == doubled || (double)count == fewest || (double)count == microbatches_of(leader))
            space.values[ST_KNOB_MICROBATCHES][space.counts[ST_KNOB_MICROBATCHES]++] =
                (double)count;
        doubled = count == doubled ? st_more_microbatches(leader->row.batch, count) : doubled;
    }
    return space;
}

/* 0 if the batch allows no more. */
static int64_t count_in_wave(int64_t batch, int wave) {
    int64_t count = 1;
    for (int i = 0; i < wave && count > 0; i++)
        count = st_more_microbatches(batch, count);
    return count;
}

/* Whether only the budget keeps the trials from running. It leaves out those with more microbatches
 * than the waves have come to, such as a baseline, and failures under a sharding that the next wave
 * would not have. */
static bool all_miss(const st_tuner *tuner, int32_t number) {
    const st_contest *contest = &tuner->contests.items[number];
    st_space next = st_workload_of(tuner, number)->space;
    st_fix_thriftiest_sharding(tuner, number, &next);
    bool misses = false;
    for (int32_t i = 0; i < contest->trials.count; i++) {
        const st_trial *trial = contest->trials.items[i];
        double reached = (double)count_in_wave(trial->row.batch, contest->microbatch_waves);
        st_row_status fate = st_fate(trial);
        if ((reached > 0 && microbatches_of(trial) > reached) ||
            (st_is_failure(fate) &&
             !st_space_lists(&next, ST_KNOB_SHARDING, st_sharding_of(trial))))
            continue;
        if (fate != ST_STATUS_OVER_BUDGET && fate != ST_STATUS_SKIPPED)
            return false;
        misses |= fate == ST_STATUS_OVER_BUDGET;
    }
    return misses;
}

/* Of the knobs that keep the model, it varies only those of which any value may save most. */
static st_status propose_count(st_tuner *tuner, int32_t contest, int setup, int64_t count,
                               st_error *error) {
    const st_surveyed_workload *workload = st_workload_of(tuner, contest);
    st_space space = workload->space;
    st_fix_thriftiest_sharding(tuner, contest, &space);
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (st_knob_thriftiest(knob) != ST_TRY_EACH && st_knob_class_of(knob) != ST_CLASS_LOSSY)
            space.counts[knob] = 1;
    st_space_fix(&space, ST_KNOB_MICROBATCHES, (double)count);
    if (!st_capabilities_allow(workload->capabilities, ST_KNOB_MICROBATCHES, (double)count))
        return ST_OK;
    for (int64_t i = 0; i < st_space_size(&space); i++)
        ST_TRY(st_propose(tuner, &(st_trial_key){contest, setup, st_space_at(&space, i)}, error));
    return ST_OK;
}

st_status st_propose_microbatches(st_tuner *tuner, int32_t contest, st_error *error) {
    st_contest *own = &tuner->contests.items[contest];
    const st_workload_entry *asked = st_asked(tuner, own->workload);
    bool has_more = st_adds_microbatches(tuner, contest);
    for (int32_t before = tuner->wave.count;
         has_more && tuner->wave.count == before && all_miss(tuner, contest);) {
        own->microbatch_waves++;
        has_more = false;
        for (int setup = asked->first_setup; setup < asked->first_setup + asked->setup_count;
             setup++) {
            int64_t count = count_in_wave(tuner->survey.setups[setup].batch, own->microbatch_waves);
            has_more |= count > 0;
            if (count > 0)
                ST_TRY(propose_count(tuner, contest, setup, count, error));
        }
    }
    return ST_OK;
}
