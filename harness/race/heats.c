/* The heats. Each trial that the cost model does not rule out gets two short visits. Rounds then
 * visit ever fewer of those that may still win (Karnin, Koren and Somekh, 2013). */
#include "harness/race/state.h"

#include <math.h>
#include <stdlib.h>

enum {
    STRETCH = 5,         /* the most visits between two to the pacer */
    MOST_FRUITLESS = 64, /* trials that fail to beat the leader, before the search gives up */
};

/* The rounds: so many hopefuls get a third visit, a fourth, and so on; in a thrifty race half. */
static const int32_t round_sizes[ST_MOST_VISITS - 2] = {12, 7, 5, 0};

/* In deviations: how far behind a trial must be to be passed over unseen, cut short or dropped; and
 * how far from what was expected a visit must be to surprise. */
static const double passing_margin = 2.5, cutting_margin = 3, dropping_margin = 2.5,
                    surprise_margin = 3;

/* Below this, a whole visit is so cheap that none is cut short. */
static const double least_cut_ms = 5;

static const double heat_precision = 0.03;

double st_optimism(const st_race_workload *workload, int32_t budget) {
    return passing_margin * fmax(0, 1 - (workload->model.is_trusted ? 6.0 : 2.0) *
                                            workload->fruitless[budget] / MOST_FRUITLESS);
}

bool st_race_wants_more(const st_race *race, int32_t workload, int32_t budget) {
    const st_race_workload *own = &race->workloads[workload];
    return own->leaders[budget] >= 0 &&
           own->fruitless[budget] < fmax(MOST_FRUITLESS, race->options.rank_count);
}

/* The fastest that needs no more memory, as only losing to that keeps a trial off the Pareto front.
 * A thrifty race cares only for the winner. */
static const st_race_trial_state *rival_of(const st_race *race, const st_race_trial_state *trial) {
    const st_numbers *timed = &race->workloads[trial->workload].timed;
    const st_race_trial_state *rival = NULL;
    bool by_time_alone = race->workloads[trial->workload].is_thrifty && !race->options.by_memory;
    for (int32_t i = 0; trial->may_win && i < timed->count; i++) {
        const st_race_trial_state *other = st_trial_at(race, timed->items[i]);
        if (other != trial && other->state == ST_TIMED && other->may_win &&
            other->budget <= trial->budget &&
            (by_time_alone || other->peak_bytes <= trial->peak_bytes) &&
            (!rival || other->level + sqrt(other->variance) < rival->level + sqrt(rival->variance)))
            rival = other;
    }
    return rival;
}

static bool is_worth_timing(const st_race *race, const st_race_trial_state *trial) {
    enum { LEAST_TIMED_TO_PASS_OVER = 3 };
    const st_race_trial_state *rival = rival_of(race, trial);
    if (!rival || trial->is_invited ||
        race->workloads[trial->workload].timed.count < LEAST_TIMED_TO_PASS_OVER)
        return true;
    double behind =
        trial->predicted - rival->level + st_indifference(&race->workloads[trial->workload]);
    if (!st_race_wants_more(race, trial->workload, trial->budget))
        return behind < 0;
    return behind <
           st_hope_of(race, trial) + st_optimism(&race->workloads[trial->workload], trial->budget) *
                                         sqrt(st_square(trial->doubt) + rival->variance);
}

/* The invited come first, so that a hurried race has them. */
static int best_last(const void *left, const void *right, void *context) {
    const st_race *race = context;
    const st_race_trial_state *a = st_trial_at(race, *(const int32_t *)right);
    const st_race_trial_state *b = st_trial_at(race, *(const int32_t *)left);
    if (a->is_invited != b->is_invited)
        return b->is_invited - a->is_invited;
    if (race->options.by_memory && a->peak_bytes != b->peak_bytes)
        return a->peak_bytes < b->peak_bytes ? -1 : 1;
    return a->predicted != b->predicted ? (a->predicted < b->predicted ? -1 : 1)
                                        : (a < b ? -1 : a > b);
}

/* The trial to visit next, which stays in its list; or -1. */
static int32_t peek(st_race *race, st_race_workload *workload) {
    if (race->hurried &&
        (workload->leaders[race->options.budget_count - 1] >= 0 || workload->running > 0))
        workload->newcomers.count = workload->again.count = workload->next_again = 0;
    for (st_numbers *list = &workload->newcomers; list->count > 0; list->count--) {
        st_race_trial_state *trial = st_trial_at(race, list->items[list->count - 1]);
        if (is_worth_timing(race, trial))
            return list->items[list->count - 1];
        trial->state = ST_PASSED_OVER;
    }
    for (; workload->next_again < workload->again.count; workload->next_again++) {
        const st_race_trial_state *trial =
            st_trial_at(race, workload->again.items[workload->next_again]);
        if (trial->state == ST_TIMED && !trial->is_fixed)
            return workload->again.items[workload->next_again];
    }
    return -1;
}

static void take(st_race *race, st_race_workload *workload, int32_t number) {
    st_race_trial_state *trial = st_trial_at(race, number);
    if (trial->state == ST_TIMED) {
        workload->next_again++;
        return;
    }
    workload->newcomers.count--;
    trial->state = ST_STARTED;
    st_spend_hopes(race, trial);
}

/* How many deviations faster the last visit was than the one before, if it took more warm-up; else
 * 0. NaN if the paces do not tell. */
static double gain_by_warmup(const st_race_trial_state *trial) {
    if (trial->visits.count < 2)
        return 0;
    const st_race_visit *last = &trial->visits.items[trial->visits.count - 1], *before = last - 1;
    if (before->pace < 0 || last->warmup <= before->warmup)
        return 0;
    return last->is_paced && before->is_paced
               ? (before->level - last->level) / sqrt(last->variance + before->variance)
               : NAN;
}

/* A trial keeps its longer warm-up, unless that has been seen to make no difference. */
static bool may_need_warmup(const st_race_trial_state *trial) {
    return !(gain_by_warmup(trial) < surprise_margin / 2);
}

/* A plan may be slow for more steps than its first visit saw, so the second begins where that one
 * ended. So do further ones, for as long as it helps. */
static st_visit_request request_heat(const st_race *race, const st_race_workload *workload,
                                     int32_t number, const st_lane *lane) {
    const st_race_trial_state *trial = st_trial_at(race, number), *rival = rival_of(race, trial);
    st_visit_request request = st_request_visit(race, number, heat_precision);
    int32_t seen = trial->visits.count;
    if (race->options.warmup < 0 && (seen == 1 || gain_by_warmup(trial) > surprise_margin))
        request.warmup =
            (int64_t)fmin(ST_MOST_WARMUP, fmax((double)request.warmup,
                                               (double)trial->visits.items[seen - 1].depth));
    if (seen != 1 || !rival)
        return request;
    double limit =
        rival->level + cutting_margin * sqrt(2 * st_variance_of(workload, (st_timing){.steps = 1}) +
                                             rival->variance);
    double cutoff_ms =
        trial->work * exp(limit + workload->paces.items[lane->last_pace].timing.time);
    request.cutoff_ms = trial->level > limit && cutoff_ms >= least_cut_ms ? cutoff_ms : 0;
    return request;
}

/* Two visits to a trial never share the paces around them. */
static bool needs_pace(const st_race *race, const st_lane *lane, int32_t next) {
    if (next < 0)
        return st_owes_pace(lane);
    const st_race_trial_state *trial = st_trial_at(race, next);
    return !lane->is_settled || lane->unpaced >= STRETCH || lane->is_surprised ||
           (trial->visits.count > 0 &&
            trial->visits.items[trial->visits.count - 1].pace == lane->last_pace);
}

/* Until any trial has been timed, the first newcomer is the pacer. */
static bool find_pacer(st_race *race, st_race_workload *workload, int32_t next) {
    if ((workload->pacer >= 0 && st_trial_at(race, workload->pacer)->state != ST_FAILED_OUT) ||
        st_choose_pacer(race, workload))
        return true;
    if (next >= 0)
        take(race, workload, workload->pacer = next);
    return next >= 0;
}

static bool offer_in_round(st_race *race, st_race_workload *workload, int rank) {
    st_lane *lane = &workload->lanes[rank];
    int32_t next = peek(race, workload);
    if (next < 0 && !st_owes_pace(lane))
        return false;
    if (!find_pacer(race, workload, next)) {
        workload->owing--;
        lane->unpaced = lane->openings = 0;
        return false;
    }
    if (next == workload->pacer || needs_pace(race, lane, next)) {
        st_request_pace(race, workload, rank);
        return true;
    }
    race->ranks[rank].role = ST_HEAT;
    race->ranks[rank].request = request_heat(race, workload, next, lane);
    take(race, workload, next);
    return true;
}

/* An offer may pass over all that was left of a round, and then the next one begins. */
bool st_heats_offer(st_race *race, st_race_workload *workload, int rank) {
    while (!offer_in_round(race, workload, rank)) {
        if (!workload->is_open || workload->running > 0 || workload->owing > 0)
            return false;
        st_heats_advance(race, workload);
    }
    return true;
}

static bool surprises(const st_race_trial_state *trial, const st_race_visit *visit, double noise) {
    bool is_new = trial->state == ST_STARTED;
    return fabs(visit->level - (is_new ? trial->predicted : trial->level)) >
           surprise_margin * sqrt(2 * noise + (is_new ? st_square(trial->doubt) : trial->variance));
}

int64_t st_take_heat(st_race *race, st_race_workload *workload, int rank, const double *times,
                     int64_t count) {
    const st_visit_request *request = &race->ranks[rank].request;
    st_race_trial_state *trial = st_trial_at(race, request->trial);
    st_lane *lane = &workload->lanes[rank];
    int64_t unsettled = st_count_unsettled(race, workload, times, count);
    st_race_visit visit = {st_time_steps(race, workload, times + unsettled, count - unsettled),
                           lane->last_pace, request->warmup + unsettled,
                           .depth = request->warmup + count};
    st_level_visit(workload, &visit);
    lane->unpaced++;
    lane->is_surprised = surprises(trial, &visit, st_variance_of(workload, visit.timing));
    if (unsettled > 0 && trial->was_unsettled) /* once may be a hiccup */
        trial->warmup = (int64_t)fmin(ST_MOST_WARMUP, (double)visit.warmup);
    trial->is_slow_to_settle |= unsettled > 0 && trial->was_unsettled;
    trial->was_unsettled = unsettled > 0;
    if (ST_RACE_PUSH(race, &trial->visits, visit))
        return 0;
    if (trial->state == ST_STARTED) {
        trial->state = ST_TIMED;
        ST_RACE_PUSH(race, &workload->timed, request->trial);
    }
    if (++trial->visit_count == 1)
        ST_RACE_PUSH(race, &workload->again, request->trial);
    st_estimate_trial(race, trial);
    return count - unsettled;
}

/* Those whose visits leave their level in doubt, and the best if there are too many for the final.
 */
static void list_round(st_race *race, st_race_workload *workload, int32_t budget,
                       st_numbers *hopefuls) {
    st_list_hopefuls(race, workload, budget, dropping_margin, hopefuls);
    for (int32_t i = 0; i < hopefuls->count; i++) {
        const st_race_trial_state *trial = st_trial_at(race, hopefuls->items[i]);
        if (trial->budget != budget || trial->is_fixed ||
            trial->visit_count < workload->needed_visits || trial->visit_count >= ST_MOST_VISITS)
            continue;
        if (trial->is_in_doubt || (hopefuls->count > ST_MAX_FINALISTS &&
                                   i < round_sizes[trial->visit_count - 2] >> workload->is_thrifty))
            ST_RACE_PUSH(race, &workload->again, hopefuls->items[i]);
    }
}

/* A trial that was passed over gets its turn after all, if what it lost to has not held up. */
static void begin_round(st_race *race, st_race_workload *workload) {
    st_numbers hopefuls = {0};
    workload->again.count = workload->next_again = 0;
    for (int32_t i = 0; i < workload->trials.count; i++) {
        int32_t number = workload->trials.items[i];
        st_race_trial_state *trial = st_trial_at(race, number);
        if (trial->state == ST_PASSED_OVER && is_worth_timing(race, trial))
            trial->state = ST_WAITING;
        if (trial->state == ST_WAITING && !trial->has_no_heat)
            ST_RACE_PUSH(race, &workload->newcomers, number);
        if (trial->state == ST_TIMED && !trial->is_fixed &&
            trial->visit_count < workload->needed_visits)
            ST_RACE_PUSH(race, &workload->again, number);
        trial->is_slow_to_settle |= gain_by_warmup(trial) > surprise_margin;
        if (may_need_warmup(trial))
            trial->warmup = (int64_t)fmax(
                (double)trial->warmup, (double)trial->visits.items[trial->visits.count - 1].warmup);
    }
    for (int32_t budget = 0; budget < race->options.budget_count; budget++)
        list_round(race, workload, budget, &hopefuls);
}

static void sort_newcomers(st_race *race, st_race_workload *workload) {
    if (workload->newcomers.count > 0)
        qsort_r(workload->newcomers.items, (size_t)workload->newcomers.count, sizeof(int32_t),
                best_last, race);
}

/* Fitting takes time in proportion to the visits, so it waits until they have grown by a share. */
void st_heats_advance(st_race *race, st_race_workload *workload) {
    bool is_idle = workload->running == 0 && workload->owing == 0;
    if (++workload->visits > workload->visits_at_fit * 21 / 20 || race->hurried) {
        st_fit_workload(race, workload);
        sort_newcomers(race, workload);
    }
    if (!is_idle || peek(race, workload) >= 0)
        return;
    st_fit_workload(race, workload);
    begin_round(race, workload);
    sort_newcomers(race, workload);
    workload->is_open = !race->is_out_of_memory && peek(race, workload) >= 0;
}

st_status st_race_begin_heats(st_race *race, st_error *error) {
    for (int32_t w = 0; w < race->options.workload_count; w++) {
        st_heats_advance(race, &race->workloads[w]);
        st_choose_pacer(race, &race->workloads[w]);
    }
    return race->is_out_of_memory ? ST_OUT_OF_MEMORY(error) : ST_OK;
}
