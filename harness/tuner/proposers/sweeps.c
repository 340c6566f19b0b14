/* The proposers that go through a whole space: a race's starts, and everything. */
#include "harness/tuner/proposers/proposers.h"

#include "core/base/hash.h"

enum { MOST_DOUBLINGS = 6 }; /* of the size of a wave */

/* The most candidates that a race plans in the mere hope that one fits. */
enum { MOST_FOR_RACE = 8 * ST_FIRST_WAVE };

/* Proposes a space's candidates for each of the contest's setups, going on from `*next`. It stops
 * after a wave's worth, so that a huge space costs nothing until it is searched. */
static st_status sweep(st_tuner *tuner, int32_t contest, const st_space *space, int64_t *next,
                       st_error *error) {
    st_contest *own = &tuner->contests.items[contest];
    const st_workload_entry *asked = st_asked(tuner, own->workload);
    int64_t size = st_space_size(space);
    int64_t end = tuner->wave.count + ((int64_t)ST_FIRST_WAVE << own->doublings);
    for (; *next / size < asked->setup_count && tuner->wave.count < end; ++*next)
        ST_TRY(st_propose(tuner,
                          &(st_trial_key){contest, asked->first_setup + (int32_t)(*next / size),
                                          st_space_at(space, *next % size)},
                          error));
    own->doublings += tuner->wave.count == end && own->doublings < MOST_DOUBLINGS;
    return ST_OK;
}

/* The memory knobs, for every lossy model and size that the user listed. */
st_status st_propose_starts(st_tuner *tuner, int32_t contest, st_error *error) {
    st_space space = st_workload_of(tuner, contest)->space;
    if (st_has_shardings(&space))
        return st_propose_sharded_starts(tuner, contest, error);
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (st_knob_class_of(knob) != ST_CLASS_MEMORY && st_knob_class_of(knob) != ST_CLASS_LOSSY)
            space.counts[knob] = 1;
    return sweep(tuner, contest, &space, &tuner->contests.items[contest].next_start, error);
}

bool st_samples_space(const st_tuner *tuner, int32_t contest) {
    int setups = st_asked(tuner, tuner->contests.items[contest].workload)->setup_count;
    return tuner->race &&
           st_space_size(&st_workload_of(tuner, contest)->space) > MOST_FOR_RACE / setups;
}

/* From all over the space, and the same in every attempt. */
static st_trial_key draw(const st_tuner *tuner, int32_t contest, int64_t number) {
    const st_workload_entry *asked = st_asked(tuner, tuner->contests.items[contest].workload);
    const st_space *space = &st_workload_of(tuner, contest)->space;
    uint64_t index = st_hash_integer(0, number) % (uint64_t)st_space_size(space);
    return (st_trial_key){contest, asked->first_setup + (int32_t)(number % asked->setup_count),
                          st_space_at(space, (int64_t)index)};
}

static st_status sample(st_tuner *tuner, int32_t contest, st_error *error) {
    st_contest *own = &tuner->contests.items[contest];
    int64_t end = tuner->wave.count + ST_FIRST_WAVE;
    while (own->next_of_all < MOST_FOR_RACE && tuner->wave.count < end) {
        st_trial_key key = draw(tuner, contest, own->next_of_all++);
        ST_TRY(st_propose(tuner, &key, error));
    }
    return ST_OK;
}

st_status st_propose_unsampled(st_tuner *tuner, int32_t contest, st_trial **trial,
                               st_error *error) {
    *trial = NULL;
    for (int64_t number = MOST_FOR_RACE; !*trial && number < 2 * (int64_t)MOST_FOR_RACE; number++) {
        st_trial_key key = draw(tuner, contest, number);
        if (st_is_proposed(tuner, &key))
            continue;
        ST_TRY(st_propose(tuner, &key, error));
        *trial = st_trial_find(tuner, &key);
    }
    return ST_OK;
}

/* A race comes to this only before it would have to say that nothing fits. What misses the budget
 * under the thriftiest sharding misses it under all. */
st_status st_propose_everything(st_tuner *tuner, int32_t contest, st_error *error) {
    st_contest *own = &tuner->contests.items[contest];
    for (int32_t i = 0; tuner->race && i < own->trials.count; i++)
        if (own->trials.items[i]->progress == ST_ADMITTED &&
            st_fate(own->trials.items[i]) == ST_STATUS_OK)
            return ST_OK;
    if (st_samples_space(tuner, contest))
        return sample(tuner, contest, error);
    st_space space = st_workload_of(tuner, contest)->space;
    if (tuner->race && st_has_shardings(&space)) {
        st_fix_thriftiest_sharding(tuner, contest, &space);
        double sharding =
            st_has_shardings(&space) ? ST_TRY_EACH : space.values[ST_KNOB_SHARDING][0];
        own->next_of_all = sharding == own->swept_sharding ? own->next_of_all : 0;
        own->swept_sharding = sharding;
    }
    return sweep(tuner, contest, &space, &own->next_of_all, error);
}
