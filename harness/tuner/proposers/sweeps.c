/* The proposers that go through a whole space: a race's starts, and everything. */
#include "harness/tuner/proposers/proposers.h"

/* A first wave holds all the candidates of a usual search. Later ones grow, so that many ranks
 * seldom wait for the last trial of one. */
enum { FIRST_WAVE = 1024, MOST_DOUBLINGS = 6 };

st_status st_sweep(st_tuner *tuner, int32_t contest, const st_space *space, int64_t *next,
                   st_error *error) {
    st_contest *own = &tuner->contests.items[contest];
    const st_workload_entry *asked = st_asked(tuner, own->workload);
    int64_t size = st_space_size(space);
    int64_t end = tuner->wave.count + ((int64_t)FIRST_WAVE << own->doublings);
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
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (st_knob_class_of(knob) != ST_CLASS_MEMORY && st_knob_class_of(knob) != ST_CLASS_LOSSY)
            space.counts[knob] = 1;
    return st_sweep(tuner, contest, &space, &tuner->contests.items[contest].next_start, error);
}

/* A race comes to this only before it would have to say that nothing fits. */
st_status st_propose_everything(st_tuner *tuner, int32_t contest, st_error *error) {
    st_contest *own = &tuner->contests.items[contest];
    for (int32_t i = 0; tuner->race && i < own->trials.count; i++)
        if (own->trials.items[i]->progress == ST_ADMITTED &&
            st_fate(own->trials.items[i]) == ST_STATUS_OK)
            return ST_OK;
    return st_sweep(tuner, contest, &st_workload_of(tuner, contest)->space, &own->next_of_all,
                    error);
}
