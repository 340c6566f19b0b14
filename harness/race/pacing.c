/* The pacer. A rank opens a workload by timing it until the times have settled, and from then on
 * times it between every few other trials. Each of those is compared with the two visits to the
 * pacer around it, so that a burst, drift or a slow rank is not held against it. */
#include "harness/race/state.h"

#include <math.h>

enum { MOST_OPENINGS = 5, MOST_OPENING_STEPS = 64, OPENING_SAMPLES = 4 };

static const double opening_ms = 100, pace_precision = 0.025;

/* In deviations: how much two timings must differ for the machine to have changed. */
static const double change_margin = 3, falling_margin = 2;

/* How far a pace is taken to have moved while the next one is awaited. */
static const double unknown_change = 0.05;

/* What each quarter of the heats must gain on the one before, for the machine to be warming up. */
static const double least_warming = 0.015;

/* How much faster than any step that was seen a disturbed visit may be reckoned. */
static const double speculation = 0.05;

/* A pacer that is this much slower than the leader wastes time. */
static const double slack = 0.2;

bool st_owes_pace(const st_lane *lane) {
    return lane->unpaced > 0 || (lane->openings > 0 && !lane->is_settled);
}

static bool would_pace_better(const st_race_trial_state *trial, const st_race_trial_state *pacer) {
    if (trial->state != ST_TIMED)
        return false;
    return !pacer ||
           (!trial->is_in_doubt && trial->agreeing >= 2 && trial->level < pacer->level - slack);
}

bool st_choose_pacer(st_race *race, st_race_workload *workload) {
    if (workload->pacer >= 0 && st_trial_at(race, workload->pacer)->state == ST_FAILED_OUT)
        workload->pacer = -1;
    const st_race_trial_state *old =
        workload->pacer < 0 ? NULL : st_trial_at(race, workload->pacer);
    st_race_trial_state *best = NULL;
    for (int32_t i = 0; i < workload->timed.count; i++) {
        st_race_trial_state *trial = st_trial_at(race, workload->timed.items[i]);
        if (would_pace_better(trial, old) &&
            (!best || trial->level + sqrt(trial->variance) < best->level + sqrt(best->variance)))
            best = trial;
    }
    if (best) {
        best->is_fixed = true;
        workload->pacer = (int32_t)(best - race->trials.items);
    }
    return workload->pacer >= 0;
}

void st_request_pace(st_race *race, st_race_workload *workload, int rank) {
    const st_lane *lane = &workload->lanes[rank];
    st_race_rank *own = &race->ranks[rank];
    own->role = lane->is_settled ? ST_PACING : ST_OPENING;
    own->request = st_request_visit(race, workload->pacer, pace_precision);
    if (own->role == ST_PACING || race->hurried)
        return;
    if (workload->cold_paces > 0)
        own->request.warmup += workload->steps_taken / race->options.rank_count / 5;
    int64_t steps = st_steps_for(race, workload->pacer, opening_ms, 6, 12);
    own->request.steps =
        (int64_t)fmin(MOST_OPENING_STEPS,
                      fmax((double)(steps << lane->openings / 3), 2.0 * (double)lane->slow_steps));
}

static bool falls(const st_race_workload *workload, st_timing from, st_timing to) {
    return from.time - to.time >
           falling_margin * sqrt(st_variance_of(workload, from) + st_variance_of(workload, to));
}

/* A cold machine gets faster from one visit to the next. A plan that needs more warm-up is slow at
 * the start of each. */
static bool settles(st_race *race, st_race_workload *workload, int rank, const double *times,
                    int64_t count, int64_t *unsettled) {
    st_lane *lane = &workload->lanes[rank], before = *lane;
    st_fit_step_noise(race, workload);
    *unsettled = lane->slow_steps = st_count_unsettled(race, workload, times, count);
    int64_t rest = count - *unsettled, half = rest / 2;
    lane->opening = st_time_steps(race, workload, times + *unsettled, rest);
    if (++lane->openings == MOST_OPENINGS || race->hurried)
        return true;
    if (half > 0 && falls(workload, st_time_steps(race, workload, times + *unsettled, half),
                          st_time_steps(race, workload, times + count - half, half)))
        return false;
    if (before.openings == 0)
        return *unsettled == 0;
    if (falls(workload, before.opening, lane->opening) || *unsettled > count / 2)
        return false;
    int64_t need = race->ranks[rank].request.warmup +
                   (*unsettled < before.slow_steps ? *unsettled : before.slow_steps);
    if (*unsettled > 0 && before.slow_steps > 0 && workload->cold_paces == 0 &&
        need > workload->warmup)
        workload->warmup = need;
    return true;
}

int64_t st_take_pace(st_race *race, st_race_workload *workload, int rank, const double *times,
                     int64_t count) {
    st_lane *lane = &workload->lanes[rank];
    int32_t number = race->ranks[rank].request.trial;
    st_race_trial_state *pacer = st_trial_at(race, number);
    bool opens = race->ranks[rank].role == ST_OPENING;
    int64_t unsettled = 0;
    if (opens && !(lane->is_settled = settles(race, workload, rank, times, count, &unsettled)))
        return 0;
    st_timing timing = st_time_steps(race, workload, times + unsettled, count - unsettled);
    if (pacer->state == ST_STARTED) { /* the levels of all others are measured from this */
        pacer->state = ST_TIMED;
        pacer->is_fixed = true;
        pacer->level = timing.time - workload->usual_pace;
        ST_RACE_PUSH(race, &workload->timed, number);
    }
    timing.time -= pacer->level;
    if (ST_RACE_PUSH(race, &workload->paces, (st_pace){timing, rank, -1}))
        return 0;
    if (lane->last_pace >= 0)
        workload->paces.items[lane->last_pace].next = workload->paces.count - 1;
    lane->last_pace = workload->paces.count - 1;
    lane->unpaced = 0;
    lane->is_surprised = false;
    pacer->visit_count++;
    return opens && count - unsettled > OPENING_SAMPLES ? OPENING_SAMPLES : count - unsettled;
}

/* A machine that warms up gains most at first, and still some at the end. */
void st_reopen_if_cold(st_race *race, st_race_workload *workload) {
    enum { PARTS = 4, LEAST_IN_PART = 3 };
    int32_t size = workload->paces.count / PARTS;
    if (size < LEAST_IN_PART || workload->pacer < 0 || race->hurried || race->options.warmup >= 0)
        return;
    double paces[PARTS];
    for (int part = 0; part < PARTS; part++) {
        race->scratch.count = 0;
        for (int32_t i = part * size; i < (part + 1) * size; i++) {
            const st_pace *pace = &workload->paces.items[i];
            ST_RACE_PUSH(race, &race->scratch,
                         pace->timing.time - workload->lanes[pace->rank].excess);
        }
        paces[part] = st_median(race->scratch.items, race->scratch.count);
        if (part > 0 && paces[part - 1] - paces[part] < least_warming)
            return;
    }
    if (paces[0] - paces[1] < paces[PARTS - 2] - paces[PARTS - 1])
        return;
    workload->cold_paces = workload->paces.count;
    for (st_lane *lane = workload->lanes; lane < workload->lanes + race->options.rank_count;
         lane++) {
        lane->is_settled = false;
        lane->openings = lane->last_pace >= 0;
        if (lane->last_pace >= 0) {
            lane->opening = workload->paces.items[lane->last_pace].timing;
            lane->opening.time += st_trial_at(race, workload->pacer)->level;
        }
    }
}

/* Where the two paces disagree, nobody knows on which side of the change the visit lay. It is taken
 * to be the calm one, so that no plan leads by luck, and its variance allows for the other. */
void st_level_visit(const st_race_workload *workload, st_race_visit *visit) {
    if (visit->pace < 0)
        return;
    const st_pace *before = &workload->paces.items[visit->pace];
    const st_pace *after = before->next < 0 ? before : &workload->paces.items[before->next];
    double noise =
        st_variance_of(workload, before->timing) + st_variance_of(workload, after->timing);
    double change = after->timing.time - before->timing.time;
    visit->is_paced = after != before && fabs(change) <= change_margin * sqrt(noise);
    visit->is_calm = visit->is_paced && !st_pace_is_disturbed(workload, before) &&
                     !st_pace_is_disturbed(workload, after);
    visit->level = visit->timing.time - (before->timing.time + after->timing.time) / 2;
    if (!visit->is_paced)
        visit->level += fabs(change) / 2;
    if (!visit->is_calm)
        visit->level = fmax(visit->level, fmin(workload->fastest, visit->timing.time) -
                                              workload->usual_pace - speculation);
    visit->variance = st_variance_of(workload, visit->timing) + noise / 4;
    if (!visit->is_paced)
        visit->variance += after == before ? st_square(unknown_change) : st_square(change / 2);
}
