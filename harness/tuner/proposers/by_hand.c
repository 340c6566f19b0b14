/* The baselines that people would come to by hand. Each goes through its candidates as they would,
 * until one fits: more microbatches, then those with every block checkpointed, then on a group
 * the same fully sharded, then a smaller batch. One that the user's --set leaves out is only for
 * comparison, and waits until the search is over. */
#include "harness/tuner/proposers/proposers.h"

#include "strategies/step/microbatch/microbatch.h"

static bool allows(const st_tuner *tuner, int32_t contest, st_knob knob, double value) {
    return st_capabilities_allow(st_workload_of(tuner, contest)->capabilities, knob, value);
}

/* The one with the largest batch that is below that of `setup`, or with -1 of all; or -1. */
static int smaller_setup(const st_tuner *tuner, int32_t contest, int setup) {
    const st_workload_entry *asked = st_asked(tuner, tuner->contests.items[contest].workload);
    const st_surveyed_setup *setups = tuner->survey.setups;
    int found = -1;
    for (int i = asked->first_setup; i < asked->first_setup + asked->setup_count; i++)
        if ((setup < 0 || setups[i].batch < setups[setup].batch) &&
            (found < 0 || setups[i].batch > setups[found].batch))
            found = i;
    return found;
}

/* 0 if there is none. */
static double more_microbatches(const st_tuner *tuner, const st_trial_key *key, double count) {
    const st_space *space = &st_workload_of(tuner, key->contest)->space;
    double next = 0;
    int64_t batch = tuner->survey.setups[key->setup].batch;
    for (int64_t each = ST_MOST_UNASKED_MICROBATCHES;
         st_adds_microbatches(tuner, key->contest) && (double)each > count; each--)
        next = batch % each == 0 && each <= batch ? (double)each : next;
    for (int i = 0; i < space->counts[ST_KNOB_MICROBATCHES]; i++) {
        double each = space->values[ST_KNOB_MICROBATCHES][i];
        next = each > count && (next == 0 || each < next) ? each : next;
    }
    return next > 0 && allows(tuner, key->contest, ST_KNOB_MICROBATCHES, next) ? next : 0;
}

static double usual_mem_opt(const st_tuner *tuner, int32_t contest) {
    bool is_left_out = !st_space_lists(&st_workload_of(tuner, contest)->space, ST_KNOB_MEM_OPT,
                                       ST_DEFAULT_MEM_OPT);
    return is_left_out && allows(tuner, contest, ST_KNOB_MEM_OPT, ST_NO_MEM_OPT)
               ? ST_NO_MEM_OPT
               : ST_DEFAULT_MEM_OPT;
}

/* Where the replicated weights and state are too large by themselves, nobody would count up
 * microbatches first. */
static bool must_shard(const st_tuner *tuner, const st_trial_key *key) {
    const st_trial *plain = tuner->contests.items[key->contest].baselines[ST_BASELINE_PLAIN];
    return st_can_shard(tuner, key->setup) && plain && st_is_hopeless(plain);
}

/* Each knob is at its default, unless the user has set it otherwise. False if the runner or the
 * batch allows no such baseline. */
static bool first_key(const st_tuner *tuner, st_baseline_kind kind, int setup, st_trial_key *key) {
    const st_space *space = &st_workload_of(tuner, key->contest)->space;
    double *values = key->candidate.values;
    if ((key->setup = setup) < 0)
        return false;
    key->candidate = st_candidate_default();
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (knob != ST_KNOB_MICROBATCHES && knob != ST_KNOB_SHARDING &&
            st_knob_class_of(knob) != ST_CLASS_MEMORY && !st_space_lists(space, knob, values[knob]))
            values[knob] = space->values[knob][0];
    values[ST_KNOB_MEM_OPT] = usual_mem_opt(tuner, key->contest);
    if (kind == ST_BASELINE_EVERY_BLOCK)
        values[ST_KNOB_CHECKPOINT] = ST_CHECKPOINT_BLOCK;
    if (kind == ST_BASELINE_MICROBATCHES)
        values[ST_KNOB_MICROBATCHES] = more_microbatches(tuner, key, 1);
    if (kind == ST_BASELINE_SHARDED || (kind == ST_BASELINE_MICROBATCHES && must_shard(tuner, key)))
        values[ST_KNOB_SHARDING] = ST_SHARDING_ZERO3;
    return values[ST_KNOB_MICROBATCHES] > 0 &&
           allows(tuner, key->contest, ST_KNOB_CHECKPOINT, values[ST_KNOB_CHECKPOINT]);
}

/* Changes `key` from that of `last`, which is planned. False if `last` is the end of it. */
static bool next_key(const st_tuner *tuner, st_baseline_kind kind, const st_trial *last,
                     st_trial_key *key) {
    double *values = key->candidate.values;
    if (last->row.swapped_bytes > 0 && values[ST_KNOB_MEM_OPT] != ST_NO_MEM_OPT &&
        allows(tuner, key->contest, ST_KNOB_MEM_OPT, ST_NO_MEM_OPT)) { /* nobody swaps by hand */
        values[ST_KNOB_MEM_OPT] = ST_NO_MEM_OPT;
        return true;
    }
    if (st_fate(last) != ST_STATUS_OVER_BUDGET)
        return false;
    if (kind == ST_BASELINE_MICROBATCHES) {
        values[ST_KNOB_MEM_OPT] = usual_mem_opt(tuner, key->contest);
        values[ST_KNOB_MICROBATCHES] = more_microbatches(tuner, key, values[ST_KNOB_MICROBATCHES]);
        if (values[ST_KNOB_MICROBATCHES] > 0)
            return true;
        values[ST_KNOB_MICROBATCHES] = more_microbatches(tuner, key, 1);
        if (values[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_NONE &&
            allows(tuner, key->contest, ST_KNOB_CHECKPOINT, ST_CHECKPOINT_BLOCK)) {
            values[ST_KNOB_CHECKPOINT] = ST_CHECKPOINT_BLOCK;
            return true;
        }
    }
    bool shards_next = kind != ST_BASELINE_PLAIN && st_sharding_of(last) == ST_SHARDING_NONE &&
                       st_can_shard(tuner, key->setup);
    bool has_next =
        first_key(tuner, kind,
                  shards_next ? key->setup : smaller_setup(tuner, key->contest, key->setup), key);
    if (shards_next)
        values[ST_KNOB_SHARDING] = ST_SHARDING_ZERO3;
    return has_next;
}

static bool is_in_search(const st_tuner *tuner, const st_trial_key *key) {
    st_space space = st_workload_of(tuner, key->contest)->space;
    /* The more there are, the smaller the plan, so they would decide a search for the smallest. */
    if (st_adds_microbatches(tuner, key->contest) &&
        tuner->settings->objective != ST_OBJECTIVE_MEMORY)
        st_space_fix(&space, ST_KNOB_MICROBATCHES, key->candidate.values[ST_KNOB_MICROBATCHES]);
    return st_space_holds(&space, &key->candidate);
}

static st_status pursue(st_tuner *tuner, int32_t contest, st_baseline_kind kind, st_error *error) {
    st_contest *own = &tuner->contests.items[contest];
    for (st_trial **last = &own->baselines[kind]; !*last || (*last)->progress >= ST_PLANNED;) {
        st_trial_key key = *last ? (*last)->key : (st_trial_key){.contest = contest};
        if (!(*last ? next_key(tuner, kind, *last, &key)
                    : first_key(tuner, kind, smaller_setup(tuner, contest, -1), &key)))
            break;
        if (is_in_search(tuner, &key)) {
            ST_TRY(st_propose(tuner, &key, error));
            *last = st_trial_find(tuner, &key);
        } else if (own->is_closing) {
            ST_TRY(st_propose_unlisted(tuner, &key, own->budget_bytes, last, error));
        } else {
            break;
        }
    }
    return ST_OK;
}

/* Whether the plain plan is known not to fit, at any batch. */
static bool plain_misses(const st_tuner *tuner, int32_t contest) {
    const st_trial *plain = tuner->contests.items[contest].baselines[ST_BASELINE_PLAIN];
    return plain && (st_fate(plain) == ST_STATUS_OVER_BUDGET || plain->row.swapped_bytes > 0);
}

st_status st_propose_by_hand(st_tuner *tuner, int32_t contest, st_error *error) {
    ST_TRY(pursue(tuner, contest, ST_BASELINE_PLAIN, error));
    ST_TRY(pursue(tuner, contest, ST_BASELINE_EVERY_BLOCK, error));
    if (!plain_misses(tuner, contest))
        return ST_OK;
    if (st_can_shard(tuner, st_asked(tuner, tuner->contests.items[contest].workload)->first_setup))
        ST_TRY(pursue(tuner, contest, ST_BASELINE_SHARDED, error));
    return pursue(tuner, contest, ST_BASELINE_MICROBATCHES, error);
}
