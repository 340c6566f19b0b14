/* A race knows its leaders. Otherwise they are read off the rows. */
#include "harness/tuner/winner.h"

const st_trial *st_winner_of(const st_tuner *tuner, int32_t contest) {
    const st_trials *trials = &tuner->contests.items[contest].trials;
    bool by_memory = tuner->settings->objective == ST_OBJECTIVE_MEMORY;
    const st_trial *winner = NULL;
    for (int32_t i = 0; i < trials->count; i++) {
        const st_trial *each = trials->items[i];
        if (each->recorded &&
            st_trial_row_beats(&each->row, winner ? &winner->row : NULL, by_memory))
            winner = each;
    }
    return winner;
}

const st_trial *st_leader_of(const st_tuner *tuner, int32_t contest) {
    const st_contest *own = &tuner->contests.items[contest];
    if (tuner->race) {
        int32_t leader = st_race_leader(tuner->race, own->workload, own->level);
        return leader < 0 ? NULL : tuner->racing.items[leader];
    }
    bool by_memory = tuner->settings->objective == ST_OBJECTIVE_MEMORY;
    const st_trial *leader = NULL;
    for (; contest >= 0; contest = tuner->contests.items[contest].smaller) {
        const st_trial *each = tuner->contests.items[contest].winner;
        if (each && st_trial_row_beats(&each->row, leader ? &leader->row : NULL, by_memory))
            leader = each;
    }
    return leader;
}
