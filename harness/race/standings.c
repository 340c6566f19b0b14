/* What the race has found: times, ratios and ties, with their intervals. */
#include "harness/race/state.h"

#include <math.h>

/* Closer than this is a tie, however sure. */
static const double least_difference = 0.005;

/* And further than this is none, where only the doubt about a trial's visits would make it one. */
static const double most_doubtful_tie = 0.05;

/* Of the normal distribution, for an interval. It is above the 1.96 of 95%, as a winner was chosen
 * for a low time, and a final ends when it looks clear. */
static const double quantile = 2.25;

/* What the heats' fitted noise is granted. */
static const double heat_degrees = 10;

/* The finalists' effects are put on the scale of the heats, by where they stood there. That also
 * takes out the luck for which they were chosen, and so keeps them ahead of those they beat. */
static double find_link(st_race *race, st_final *final) {
    double precision = 0;
    race->scratch.count = 0;
    for (int32_t i = 0; i < final->finalists.count; i++) {
        const st_finalist *each = &final->finalists.items[i];
        const st_race_trial_state *trial = st_trial_at(race, each->trial);
        if (each->counted == 0 || trial->visit_count == 0)
            continue;
        ST_RACE_PUSH(race, &race->scratch, each->effect - trial->level);
        precision += 1 / (trial->variance + final->variance / each->counted);
    }
    int32_t count = race->scratch.count;
    final->link_variance = count > 0 ? count / precision : 0; /* their luck does not average out */
    return count > 0 ? st_median(race->scratch.items, count) : 0;
}

/* A whole final stands alone, as the heats flatter those whom they chose. One that was cut short is
 * added to them. */
static void settle_finalist(st_race *race, const st_final *final, const st_finalist *finalist,
                            double link) {
    st_race_trial_state *trial = st_trial_at(race, finalist->trial);
    double level = finalist->effect - link, variance = final->variance / finalist->counted;
    double share = final->finished >= ST_LEAST_BLOCKS || trial->visit_count == 0
                       ? 1
                       : fmax(trial->variance, variance / 2) /
                             (fmax(trial->variance, variance / 2) + variance);
    trial->level += share * (level - trial->level);
    /* One that stood alone is where the heats left it. */
    trial->variance =
        final->finalists.count > 1 ? share * variance : fmin(trial->variance, variance);
}

/* Each block also shows the pace of its rank, though only through the link. */
static void add_paces(st_race *race, st_race_workload *workload, double link) {
    const st_final *final = &workload->final;
    for (int block = 0; block < final->begun; block++) {
        st_pace pace = {{final->effects[block] + link, 0}, final->ranks[block], -1};
        for (int32_t i = 0; i < final->finalists.count; i++)
            if (final->finalists.items[i].counts[block])
                pace.timing.steps = final->finalists.items[i].timings[block].steps;
        if (pace.timing.steps > 0)
            ST_RACE_PUSH(race, &workload->paces, pace);
    }
}

/* The link carries the finalists' luck in the heats. So as far as the machine has been steady, the
 * paces from `first` on, which are the final's, say better what the usual one is. */
static void trust_final(st_race *race, st_race_workload *workload, int32_t first) {
    double doubt = workload->final.link_variance;
    race->scratch.count = 0;
    for (int32_t i = first; i < workload->paces.count; i++) {
        double offset = workload->paces.items[i].timing.time - workload->usual_pace;
        if (st_square(offset) <= 9 * doubt)
            ST_RACE_PUSH(race, &race->scratch, offset);
    }
    if (race->scratch.count >= ST_LEAST_BLOCKS / 2)
        workload->usual_pace += st_median(race->scratch.items, race->scratch.count) * doubt /
                                (doubt + st_square(workload->wander));
}

static void conclude_final(st_race *race, st_race_workload *workload) {
    st_final *final = &workload->final;
    st_fit_blocks(race, workload);
    double link = find_link(race, final);
    for (int32_t i = 0; i < final->finalists.count; i++) {
        const st_finalist *each = &final->finalists.items[i];
        st_race_trial_state *trial = st_trial_at(race, each->trial);
        if (each->counted > 0)
            settle_finalist(race, final, each, link);
        trial->finalist = trial->state == ST_TIMED;
    }
    int32_t first = workload->paces.count;
    add_paces(race, workload, link);
    st_find_usual_pace(race, workload);
    trust_final(race, workload, first);
    st_find_leaders(race, workload);
}

st_status st_race_conclude(st_race *race, st_error *error) {
    for (int32_t w = 0; w < race->options.workload_count; w++) {
        st_race_workload *workload = &race->workloads[w];
        if (workload->final.finished > 0)
            conclude_final(race, workload);
        else
            st_fit_workload(race, workload);
    }
    return race->is_out_of_memory ? ST_OUT_OF_MEMORY(error) : ST_OK;
}

int32_t st_race_leader(const st_race *race, int32_t workload, int32_t budget) {
    return race->workloads[workload].leaders[budget];
}

st_standing st_race_standing(const st_race *race, int32_t trial_number) {
    const st_race_trial_state *trial = st_trial_at(race, trial_number);
    return (st_standing){trial->work *
                             exp(trial->predicted + race->workloads[trial->workload].usual_pace),
                         trial->state == ST_PASSED_OVER, trial->finalist};
}

static st_estimate around(double level, double reach) {
    return (st_estimate){exp(level), exp(level - reach), exp(level + reach)};
}

/* Beyond the noise, the interval spans how far the machine's own speed wandered. */
st_estimate st_race_step_ms(const st_race *race, int32_t trial_number) {
    const st_race_trial_state *trial = st_trial_at(race, trial_number);
    const st_race_workload *workload = &race->workloads[trial->workload];
    double variance = trial->variance + workload->usual_variance +
                      (trial->finalist ? workload->final.link_variance / 4 : 0);
    double degrees = trial->finalist ? fmax(workload->final.degrees, heat_degrees) : heat_degrees;
    return around(log(trial->work) + trial->level + workload->usual_pace,
                  st_student_t(quantile, degrees) * sqrt(variance) + workload->wander);
}

/* How far noise may have moved the difference of two levels. */
static double reach_between(const st_race *race, int32_t first, int32_t other) {
    const st_race_trial_state *a = st_trial_at(race, first), *b = st_trial_at(race, other);
    const st_final *final = &race->workloads[a->workload].final;
    double variance =
        a->variance + b->variance + (a->finalist != b->finalist ? final->link_variance : 0);
    double degrees = a->finalist && b->finalist ? final->degrees : heat_degrees;
    return first == other ? 0 : st_student_t(quantile, degrees) * sqrt(variance);
}

st_estimate st_race_ratio(const st_race *race, int32_t first, int32_t other) {
    return around(st_trial_at(race, first)->level - st_trial_at(race, other)->level,
                  reach_between(race, first, other));
}

bool st_race_ties(const st_race *race, int32_t trial_number, int32_t winner) {
    const st_race_trial_state *trial = st_trial_at(race, trial_number);
    const st_race_trial_state *best = st_trial_at(race, winner);
    return trial != best && trial->state == ST_TIMED && trial->may_win &&
           (trial->finalist || trial->is_fixed || !trial->is_in_doubt ||
            trial->level < best->level + most_doubtful_tie) &&
           (!race->options.by_memory || trial->peak_bytes == best->peak_bytes) &&
           trial->level - best->level <=
               fmax(least_difference, reach_between(race, trial_number, winner));
}
