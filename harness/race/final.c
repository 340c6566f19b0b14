/* The final is a randomised block design. In each block one rank times all the finalists in turn,
 * so they are compared only under the same conditions. */
#include "harness/race/state.h"

#include <math.h>

/* Closer than this is a tie, however sure. */
static const double least_difference = 0.005;

/* Four blocks say little of their own spread, so what the steps' noise leads one to expect counts
 * as so many more degrees of freedom. For the 7 to 10 that result, Student's t at 99% is near 3.3.
 */
static const double expected_degrees = 4, student_t = 3.3;

st_status st_race_begin_final(st_race *race, st_error *error) {
    race->in_final = true;
    race->next_contest = 0;
    for (int32_t c = 0; c < race->options.contest_count; c++) {
        st_race_contest *contest = &race->contests[c];
        if (!st_fit_contest(race, contest) ||
            !st_list_hopefuls(race, contest, ST_MAX_FINALISTS, &contest->queue))
            return ST_OUT_OF_MEMORY(error);
        for (; contest->finalist_count < contest->queue.count; contest->finalist_count++)
            contest->finalists[contest->finalist_count] =
                contest->queue.items[contest->finalist_count];
        contest->queue.count = 0;
        contest->is_open = contest->finalist_count > 0;
        contest->first_block = contest->shifts.count;
        contest->first_visit_of_round = contest->visits.count;
        for (int block = 0; block < ST_FINAL_BLOCKS; block++)
            if (!ST_PUSH(&race->pool, &contest->shifts, 0))
                return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

static int64_t steps_in_block(const st_race *race, const st_race_contest *contest,
                              const st_rank_pace *pace) {
    if (race->options.final_steps > 0)
        return (race->options.final_steps + ST_FINAL_BLOCKS - 1) / ST_FINAL_BLOCKS;
    /* Ranks beyond one for each block do not shorten the wait. */
    int blocks =
        race->options.rank_count > ST_FINAL_BLOCKS ? race->options.rank_count : ST_FINAL_BLOCKS;
    int32_t leader = contest->finalists[0];
    return st_affordable_steps(race, leader, blocks * contest->finalist_count,
                               st_steps_for(race, leader, 1000, pace->least_steps, 5));
}

/* Every other block runs backward, which cancels a steady drift. */
bool st_final_continue(st_race *race, int rank) {
    st_rank_pace *pace = &race->ranks[rank];
    while (pace->block_left > 0) {
        const st_race_contest *contest = &race->contests[pace->block_contest];
        int32_t turn = --pace->block_left, block = pace->round - contest->first_block;
        turn = block % 2 ? turn : contest->finalist_count - 1 - turn;
        int32_t trial = contest->finalists[(turn + block / 2) % contest->finalist_count];
        pace->request = st_request_visit(race, trial, steps_in_block(race, contest, pace));
        if (race->trials.items[trial].state == ST_TIMED)
            return true;
    }
    return false;
}

/* The noisier the steps, the more of them it takes to tell 2% apart. */
bool st_final_offer(st_race *race, int32_t number, int rank) {
    st_race_contest *contest = &race->contests[number];
    st_rank_pace *pace = &race->ranks[rank];
    while (contest->is_open) {
        pace->block_contest = number;
        pace->block_left = contest->finalist_count;
        pace->round = contest->first_block + contest->blocks_begun++;
        pace->least_steps = (int64_t)fmin(5, fmax(2, ceil(st_race_noise(race) / (0.02 * 0.02))));
        contest->is_open = contest->blocks_begun < ST_FINAL_BLOCKS;
        if (st_final_continue(race, rank))
            return true;
    }
    return false;
}

/* The finalists that have not failed, and their levels in the blocks that timed them all. */
typedef struct {
    int32_t trials[ST_MAX_FINALISTS];
    int count, blocks;
    double levels[ST_FINAL_BLOCKS][ST_MAX_FINALISTS];
} table;

static bool read_block(const st_race *race, const st_race_contest *contest, int32_t round,
                       table *found) {
    int present = 0;
    for (int32_t v = contest->first_visit_of_round; v < contest->visits.count; v++) {
        const st_race_visit *visit = &race->visits.items[contest->visits.items[v]];
        for (int i = 0; i < found->count && visit->round == round; i++) {
            if (visit->trial == found->trials[i]) {
                found->levels[found->blocks][i] = st_visit_level(race, visit);
                present++;
            }
        }
    }
    return present == found->count;
}

/* A block that was not finished gets the shift NaN, and does not count. */
static table tabulate(st_race *race, st_race_contest *contest) {
    table found = {0};
    for (int32_t i = 0; i < contest->finalist_count; i++)
        if (race->trials.items[contest->finalists[i]].state == ST_TIMED)
            found.trials[found.count++] = contest->finalists[i];
    for (int32_t round = contest->first_block; round < contest->shifts.count; round++) {
        st_centre_round(race, contest, round, contest->first_visit_of_round);
        if (found.count > 0 && read_block(race, contest, round, &found)) {
            found.blocks++;
            contest->scale += (contest->shifts.items[round] - contest->scale) / found.blocks;
        } else {
            contest->shifts.items[round] = NAN;
        }
    }
    return found;
}

static void find_ties(st_race *race, const table *found) {
    double means[ST_MAX_FINALISTS] = {0}, squares = 0;
    int winner = 0, degrees = (found->blocks - 1) * (found->count - 1);
    for (int i = 0; i < found->count; i++) {
        for (int block = 0; block < found->blocks; block++)
            means[i] += found->levels[block][i] / found->blocks;
        for (int block = 0; block < found->blocks; block++)
            squares += pow(found->levels[block][i] - means[i], 2);
        if (race->trials.items[found->trials[i]].estimate <
            race->trials.items[found->trials[winner]].estimate)
            winner = i;
    }
    double expected = found->blocks * race->trials.items[found->trials[winner]].variance;
    double variance = (squares + expected_degrees * expected) / (degrees + expected_degrees);
    double reach = student_t * sqrt(2 * variance / found->blocks);
    for (int i = 0; i < found->count; i++)
        race->trials.items[found->trials[i]].tied =
            i != winner && means[i] - means[winner] <= fmax(reach, least_difference);
}

st_status st_race_conclude(st_race *race, st_error *error) {
    for (int32_t c = 0; c < race->options.contest_count; c++) {
        st_race_contest *contest = &race->contests[c];
        if (!race->in_final && contest->is_open && contest->round > 0)
            st_centre_round(race, contest, contest->round, contest->first_visit_of_round);
        if (!race->in_final && !st_fit_contest(race, contest))
            return ST_OUT_OF_MEMORY(error);
        table found = race->in_final ? tabulate(race, contest) : (table){0};
        for (int i = 0; i < found.count && found.blocks > 0; i++) {
            race->trials.items[found.trials[i]].finalist = true;
            if (!st_estimate_trial(race, found.trials[i], contest->first_block))
                return ST_OUT_OF_MEMORY(error);
        }
        if (found.blocks > 0)
            find_ties(race, &found);
    }
    return ST_OK;
}

int32_t st_race_winner(const st_race *race, int32_t contest_number) {
    const st_race_contest *contest = &race->contests[contest_number];
    int32_t winner = -1;
    for (int32_t i = 0; i < contest->finalist_count; i++) {
        const st_race_trial_state *trial = &race->trials.items[contest->finalists[i]];
        if (trial->finalist &&
            (winner < 0 || trial->estimate < race->trials.items[winner].estimate))
            winner = contest->finalists[i];
    }
    return winner >= 0 ? winner : st_race_leader(race, contest_number);
}
