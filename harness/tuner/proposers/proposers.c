/* The proposers of each kind of tuning, in their order. */
#include "harness/tuner/proposers/proposers.h"

static st_proposer *const of_race[] = {
    st_propose_starts,       st_propose_neighbours, st_propose_everything,
    st_propose_repairs,      st_propose_explorers,  st_propose_seeds,
    st_propose_microbatches, st_propose_beyond,     NULL};
static st_proposer *const of_exhaustive[] = {st_propose_everything, st_propose_seeds,
                                             st_propose_microbatches, st_propose_beyond, NULL};
static st_proposer *const of_one[] = {st_propose_the_one, NULL};

/* Of `plan` and `run`. A file's candidate that does not parse is the runner's to refuse. */
st_status st_propose_the_one(st_tuner *tuner, int32_t contest, st_error *error) {
    const json_t *file = tuner->options.plan_file;
    if (tuner->trials.count > 0)
        return ST_OK;
    st_trial_key key = {contest, 0, st_space_at(&tuner->settings->listed, 0)};
    st_candidate_from_json(json_object_get(file, "candidate"), &key.candidate, &(st_error){0});
    ST_TRY(st_propose(tuner, &key, error));
    return file ? st_keep_plan(tuner->trials.items[0], file, error) : ST_OK;
}

st_status st_advance_baselines(st_tuner *tuner, st_error *error) {
    for (int32_t c = 0; st_searches(tuner) && c < tuner->contests.count; c++)
        ST_TRY(st_propose_by_hand(tuner, c, error));
    return ST_OK;
}

st_status st_choose_last_wave(st_tuner *tuner, st_error *error) {
    for (int32_t c = 0; c < tuner->contests.count; c++)
        ST_TRY(st_propose_beyond(tuner, c, error));
    return ST_OK;
}

st_status st_choose_wave(st_tuner *tuner, st_error *error) {
    st_proposer *const *proposers = !st_searches(tuner) ? of_one
                                    : tuner->race       ? of_race
                                                        : of_exhaustive;
    for (int32_t c = 0; c < tuner->contests.count; c++) {
        const st_trials *trials = &tuner->contests.items[c].trials;
        /* A resumed contest's first wave has the trials that ran, which only the first may add to.
         */
        bool has_wave =
            trials->count > 0 && trials->items[trials->count - 1]->progress == ST_PROPOSED;
        int32_t before = tuner->wave.count;
        ST_TRY(proposers[0](tuner, c, error));
        for (int i = 1; proposers[i] && !has_wave && tuner->wave.count == before; i++)
            ST_TRY(proposers[i](tuner, c, error));
    }
    return st_advance_baselines(tuner, error);
}
