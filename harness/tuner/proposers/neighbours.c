/* A race's local search: the candidates that differ from its leader only in the memory knobs, in
 * checkpoints and microbatches, or in just one other thing. */
#include "harness/tuner/proposers/proposers.h"

/* While nothing fits, the search heads for the smallest. */
static const st_trial *find_centre(const st_tuner *tuner, int32_t contest) {
    const st_trials *trials = &tuner->contests.items[contest].trials;
    const st_trial *leader = st_leader_of(tuner, contest), *smallest = NULL;
    for (int32_t i = 0; !leader && i < trials->count; i++)
        if (trials->items[i]->row.status == ST_STATUS_OVER_BUDGET &&
            (!smallest ||
             trials->items[i]->row.planned_peak_bytes < smallest->row.planned_peak_bytes))
            smallest = trials->items[i];
    return leader ? leader : smallest;
}

/* The centre itself may lie outside the space, as a further seed does. */
static st_status propose_within(st_tuner *tuner, const st_space *space, st_trial_key key,
                                st_error *error) {
    return st_space_holds(space, &key.candidate) && !st_is_futile_sharding(tuner, &key)
               ? st_propose(tuner, &key, error)
               : ST_OK;
}

st_status st_propose_neighbours(st_tuner *tuner, int32_t contest, st_error *error) {
    const st_trial *found = find_centre(tuner, contest);
    if (!found)
        return ST_OK;
    st_trial_key centre = {contest, found->key.setup, found->key.candidate};
    st_space whole = st_space_of(tuner, contest), memory = whole, parts = whole, *space = &whole;
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++) {
        if (knob != ST_KNOB_CHECKPOINT && knob != ST_KNOB_MICROBATCHES)
            st_space_fix(&parts, knob, centre.candidate.values[knob]);
        if (st_knob_class_of(knob) == ST_CLASS_MEMORY)
            continue;
        st_trial_key key = centre;
        st_space_fix(&memory, knob, key.candidate.values[knob]);
        for (int i = 0; i < space->counts[knob]; i++) {
            key.candidate.values[knob] = space->values[knob][i];
            ST_TRY(propose_within(tuner, space, key, error));
        }
    }
    for (int64_t i = 0; i < st_space_size(&memory); i++)
        ST_TRY(propose_within(
            tuner, space, (st_trial_key){contest, centre.setup, st_space_at(&memory, i)}, error));
    for (int64_t i = 0; i < st_space_size(&parts); i++) {
        st_trial_key key = {contest, centre.setup, st_space_at(&parts, i)};
        if (st_is_worth_solving(tuner, &key, &centre))
            ST_TRY(propose_within(tuner, space, key, error));
    }
    const st_workload_entry *asked = st_asked(tuner, tuner->contests.items[contest].workload);
    for (int i = 0; i < asked->setup_count; i++)
        ST_TRY(propose_within(tuner, space,
                              (st_trial_key){contest, asked->first_setup + i, centre.candidate},
                              error));
    return ST_OK;
}
