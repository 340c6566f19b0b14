/* Sharding multiplies a space, and each plan may take seconds to make. So a race first plans one
 * *scout* for each sharding, which has the other knobs at their first values. A scout that fits
 * needs no help, and one whose lower bound is above the budget is past it. Only those in between
 * are tried with the knobs that save memory. */
#include "harness/tuner/proposers/proposers.h"

static bool is_sharding(st_knob knob) {
    return st_knob_class_of(knob) == ST_CLASS_SHARDING;
}

bool st_has_shardings(const st_space *space) {
    return space->counts[ST_KNOB_SHARDING] > 1 || space->counts[ST_KNOB_SHARD_RANKS] > 1;
}

/* Without sharding, shard_ranks means nothing, so one of its values is enough. */
static bool is_idle(const st_space *space, const st_candidate *candidate) {
    return candidate->values[ST_KNOB_SHARDING] == ST_SHARDING_NONE &&
           candidate->values[ST_KNOB_SHARD_RANKS] != space->values[ST_KNOB_SHARD_RANKS][0];
}

/* Whether the knob changes what weights, gradients and state take, and so the lower bound. */
static bool moves_bound(st_knob knob) {
    return is_sharding(knob) || knob == ST_KNOB_OPTIMIZER_IN_BACKWARD ||
           st_knob_class_of(knob) == ST_CLASS_ROUNDING || st_knob_class_of(knob) == ST_CLASS_LOSSY;
}

bool st_is_futile_sharding(const st_tuner *tuner, const st_trial_key *key) {
    const st_space *space = &st_workload_of(tuner, key->contest)->space;
    if (!st_has_shardings(space))
        return false;
    st_trial_key plain = *key;
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (!moves_bound(knob))
            plain.candidate.values[knob] = space->values[knob][0];
    const st_trial *scout = st_trial_find(tuner, &plain);
    return is_idle(space, &key->candidate) || (scout && st_is_hopeless(scout));
}

static bool is_thriftier(const st_trial_row *a, const st_trial_row *b) {
    return a->lower_bound_bytes != b->lower_bound_bytes
               ? a->lower_bound_bytes < b->lower_bound_bytes
               : a->planned_peak_bytes < b->planned_peak_bytes;
}

void st_fix_thriftiest_sharding(const st_tuner *tuner, int32_t contest, st_space *space) {
    const st_trials *trials = &tuner->contests.items[contest].trials;
    bool has_failed[ST_SHARDING_COUNT] = {false};
    for (int32_t i = 0; i < trials->count; i++)
        has_failed[st_sharding_of(trials->items[i])] |= st_is_failure(st_fate(trials->items[i]));
    const st_trial *thriftiest = NULL;
    for (int32_t i = 0; i < trials->count; i++) {
        const st_trial *each = trials->items[i];
        if (each->row.planned_peak_bytes >= 0 && !has_failed[st_sharding_of(each)] &&
            (!thriftiest || is_thriftier(&each->row, &thriftiest->row)))
            thriftiest = each;
    }
    for (st_knob knob = 0; thriftiest && knob < ST_KNOB_COUNT; knob++)
        if (is_sharding(knob))
            st_space_fix(space, knob, thriftiest->key.candidate.values[knob]);
}

static bool needs_help(const st_trial *scout) {
    st_row_status fate = st_fate(scout);
    return !st_is_hopeless(scout) &&
           (fate == ST_STATUS_OVER_BUDGET || fate == ST_STATUS_OUT_OF_MEMORY ||
            scout->row.swapped_bytes > 0);
}

/* With the memory knobs of which any value may save most. The leader's neighbours have the rest. */
static st_status help(st_tuner *tuner, const st_trial_key *scout, st_error *error) {
    st_space space = st_workload_of(tuner, scout->contest)->space;
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (st_knob_class_of(knob) != ST_CLASS_MEMORY || st_knob_thriftiest(knob) != ST_TRY_EACH)
            st_space_fix(&space, knob, scout->candidate.values[knob]);
    for (int64_t i = 0; i < st_space_size(&space); i++)
        ST_TRY(st_propose(
            tuner, &(st_trial_key){scout->contest, scout->setup, st_space_at(&space, i)}, error));
    return ST_OK;
}

/* A scout is proposed in one wave, and helped in the next. */
st_status st_propose_sharded_starts(st_tuner *tuner, int32_t contest, st_error *error) {
    const st_workload_entry *asked = st_asked(tuner, tuner->contests.items[contest].workload);
    st_space space = st_workload_of(tuner, contest)->space;
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (!is_sharding(knob) && st_knob_class_of(knob) != ST_CLASS_LOSSY)
            space.counts[knob] = 1;
    int64_t size = st_space_size(&space), end = tuner->wave.count + (int64_t)ST_FIRST_WAVE;
    for (int64_t i = 0; i / size < asked->setup_count && tuner->wave.count < end; i++) {
        st_trial_key key = {contest, asked->first_setup + (int32_t)(i / size),
                            st_space_at(&space, i % size)};
        if (is_idle(&space, &key.candidate))
            continue;
        ST_TRY(st_propose(tuner, &key, error));
        const st_trial *scout = st_trial_find(tuner, &key);
        if (scout->progress >= ST_PLANNED && needs_help(scout))
            ST_TRY(help(tuner, &key, error));
    }
    return ST_OK;
}
