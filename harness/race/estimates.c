/* From the heats' visits to estimates of the trials. */
#include "harness/race/state.h"

#include <math.h>
#include <stdlib.h>

/* In deviations: how far a visit may be from its trial's others. */
static const double agreeing_margin = 3;

static const double wrong_drop_chance = 0.005;

/* A leader that gains less than this on an earlier trial is no progress. */
static const double progress = 0.02;

static bool agree(const st_race_visit *a, const st_race_visit *b) {
    return fabs(a->level - b->level) <= agreeing_margin * sqrt(a->variance + b->variance);
}

/* How many paced visits agree with a paced one, itself included. */
static int count_camp(const st_race_trial_state *trial, const st_race_visit *visit) {
    int count = 0;
    for (int32_t i = 0; visit->is_paced && i < trial->visits.count; i++)
        count += trial->visits.items[i].is_paced && agree(visit, &trial->visits.items[i]);
    return count;
}

/* A disturbance slows a visit down. So the fastest is believed, unless it is far outnumbered, or
 * may only seem fast because its paces were disturbed. */
static const st_race_visit *find_fastest(const st_race_trial_state *trial) {
    enum { OUTNUMBERING = 4 };
    const st_race_visit *visits = trial->visits.items, *end = visits + trial->visits.count;
    const st_race_visit *fastest = NULL;
    int most = 0;
    for (const st_race_visit *visit = visits; visit < end; visit++)
        most = (int)fmax(most, count_camp(trial, visit));
    for (const st_race_visit *visit = visits; visit < end; visit++)
        if ((most == 0 || OUTNUMBERING * count_camp(trial, visit) > most) &&
            (!fastest || visit->is_calm > fastest->is_calm ||
             (visit->is_calm == fastest->is_calm && visit->level < fastest->level)))
            fastest = visit;
    return fastest;
}

/* The middle of that one's camp. */
static const st_race_visit *find_typical(const st_race_trial_state *trial) {
    const st_race_visit *fastest = find_fastest(trial), *typical = fastest;
    for (const st_race_visit *visit = trial->visits.items;
         visit < trial->visits.items + trial->visits.count; visit++)
        if (agree(visit, fastest) && count_camp(trial, visit) > count_camp(trial, typical))
            typical = visit;
    return typical;
}

void st_estimate_trial(st_race *race, st_race_trial_state *trial) {
    if (trial->is_fixed || trial->visits.count == 0)
        return;
    for (int32_t i = 0; i < trial->visits.count; i++)
        st_level_visit(&race->workloads[trial->workload], &trial->visits.items[i]);
    const st_race_visit *typical = find_typical(trial);
    double weight = 0, sum = 0, dissent = 0;
    bool any_calm = false;
    trial->dissenting = 0;
    trial->agreeing =
        trial->visit_count - trial->visits.count; /* a recalled visit stands for many */
    for (int32_t i = 0; i < trial->visits.count; i++) {
        const st_race_visit *visit = &trial->visits.items[i];
        if (!agree(visit, typical)) {
            dissent = fmax(dissent, fabs(visit->level - typical->level));
            trial->dissenting += visit->is_paced;
            continue;
        }
        weight += 1 / visit->variance;
        sum += visit->level / visit->variance;
        trial->agreeing += visit->is_paced;
        any_calm |= visit->is_calm;
    }
    trial->is_in_doubt = trial->agreeing < 2 || !any_calm;
    trial->level = sum / weight;
    trial->variance = 1 / weight + (trial->is_in_doubt ? st_square(dissent / 2) : 0);
}

static bool is_in_the_running(const st_race_trial_state *trial) {
    return trial->state == ST_TIMED && trial->may_win;
}

/* A final outranks the heats. In those, a lead that is in doubt counts for less. */
static bool leads(const st_race *race, const st_race_trial_state *trial, int32_t leader) {
    if (leader < 0)
        return true;
    const st_race_trial_state *other = st_trial_at(race, leader);
    if (race->options.by_memory && trial->peak_bytes != other->peak_bytes)
        return trial->peak_bytes < other->peak_bytes;
    if (trial->finalist != other->finalist)
        return trial->finalist;
    double caution = trial->finalist ? 0 : sqrt(trial->variance) - sqrt(other->variance);
    return trial->level + caution < other->level;
}

void st_find_leaders(st_race *race, st_race_workload *workload) {
    int32_t *leaders = workload->leaders, budgets = race->options.budget_count;
    for (int32_t budget = 0; budget < budgets; budget++)
        leaders[budget] = -1;
    for (int32_t i = 0; i < workload->timed.count; i++) {
        const st_race_trial_state *trial = st_trial_at(race, workload->timed.items[i]);
        if (is_in_the_running(trial) && leads(race, trial, leaders[trial->budget]))
            leaders[trial->budget] = workload->timed.items[i];
    }
    for (int32_t budget = 1; budget < budgets; budget++)
        if (leaders[budget - 1] >= 0 &&
            leads(race, st_trial_at(race, leaders[budget - 1]), leaders[budget]))
            leaders[budget] = leaders[budget - 1];
}

static void count_fruitless(st_race *race, st_race_workload *workload) {
    int32_t *counts = workload->fruitless;
    for (int32_t budget = 0; budget < race->options.budget_count; budget++) {
        int32_t leader = workload->leaders[budget];
        bool is_reached = leader >= 0 && st_trial_at(race, leader)->budget < budget;
        counts[budget] = 0;
        for (int32_t i = 0; leader >= 0 && i < workload->timed.count; i++) {
            const st_race_trial_state *trial = st_trial_at(race, workload->timed.items[i]);
            counts[budget] += is_reached && trial->budget == budget;
            is_reached |= trial->budget == budget && is_in_the_running(trial) &&
                          trial->level < st_trial_at(race, leader)->level + progress;
        }
    }
}

/* Bursts that fall between two paces show only as visits that dissent. Where they are common, they
 * may hit both visits of a trial. */
static void count_needed_visits(const st_race *race, st_race_workload *workload) {
    enum { ASSUMED_CALM = 10 };
    double dissenting = 0, paced = ASSUMED_CALM;
    for (int32_t i = 0; i < workload->timed.count; i++) {
        const st_race_trial_state *trial = st_trial_at(race, workload->timed.items[i]);
        dissenting += trial->dissenting;
        paced += trial->dissenting + trial->agreeing;
    }
    workload->needed_visits = 2;
    while (pow(dissenting / paced, workload->needed_visits) > wrong_drop_chance &&
           workload->needed_visits < ST_MOST_VISITS)
        workload->needed_visits++;
}

void st_fit_workload(st_race *race, st_race_workload *workload) {
    st_fit_step_noise(race, workload);
    st_fit_visit_noise(race, workload);
    for (int32_t i = 0; i < workload->timed.count; i++)
        st_estimate_trial(race, st_trial_at(race, workload->timed.items[i]));
    count_needed_visits(race, workload);
    st_find_usual_pace(race, workload);
    st_find_leaders(race, workload);
    count_fruitless(race, workload);
    st_fit_cost_model(race, workload);
    workload->visits_at_fit = workload->visits;
}

static int by_level(const void *left, const void *right, void *race) {
    const st_race_trial_state *a = st_trial_at(race, *(const int32_t *)left);
    const st_race_trial_state *b = st_trial_at(race, *(const int32_t *)right);
    return a->level != b->level ? (a->level < b->level ? -1 : 1) : (a < b ? -1 : a > b);
}

void st_list_hopefuls(st_race *race, const st_race_workload *workload, int32_t budget,
                      double margin, st_numbers *hopefuls) {
    hopefuls->count = 0;
    if (workload->leaders[budget] < 0)
        return;
    const st_race_trial_state *leader = st_trial_at(race, workload->leaders[budget]);
    ST_RACE_PUSH(race, hopefuls, workload->leaders[budget]);
    for (int32_t i = 0; i < workload->timed.count; i++) {
        const st_race_trial_state *trial = st_trial_at(race, workload->timed.items[i]);
        if (trial != leader && is_in_the_running(trial) && trial->budget == budget &&
            (!race->options.by_memory || trial->peak_bytes == leader->peak_bytes) &&
            trial->level - leader->level <= margin * sqrt(trial->variance + leader->variance))
            ST_RACE_PUSH(race, hopefuls, workload->timed.items[i]);
    }
    if (hopefuls->count > 1)
        qsort_r(hopefuls->items + 1, (size_t)hopefuls->count - 1, sizeof(int32_t), by_level, race);
}
