/* From timed steps to estimates of trials, ranks and noise. */
#include "harness/race/state.h"
#include "results/analysis/statistics.h"

#include <math.h>

/* What is believed before anything is seen, as deviations. */
static const double usual_noise = 0.03, usual_rank_spread = 0.2;

double st_race_noise(const st_race *race) {
    return (race->squares + 2 * usual_noise * usual_noise) / (race->degrees + 2);
}

/* The steps of one visit also share some of their luck. */
static double variance_of(const st_race *race, const st_race_visit *visit) {
    return st_race_noise(race) * (1 / (double)visit->count + 0.15) + 0.003 * 0.003;
}

double st_rank_effect(const st_race *race, int rank) {
    if (rank < 0)
        return race->median_effect;
    const st_rank_pace *pace = &race->ranks[rank];
    return pace->evidence / (pace->weight + 1 / (usual_rank_spread * usual_rank_spread));
}

/* The variance of its effect. */
static double doubt_of_rank(const st_race *race, int rank) {
    if (rank < 0 || race->options.rank_count == 1)
        return 0;
    return 1 / (race->ranks[rank].weight + 1 / (usual_rank_spread * usual_rank_spread));
}

static const st_race_contest *contest_of(const st_race *race, const st_race_visit *visit) {
    return &race->contests[race->trials.items[visit->trial].is.contest];
}

double st_visit_level(const st_race *race, const st_race_visit *visit) {
    return visit->median + visit->offset - st_rank_effect(race, visit->rank) -
           contest_of(race, visit)->shifts.items[visit->round];
}

bool st_estimate_trial(st_race *race, int32_t number, int32_t first_round) {
    st_race_trial_state *trial = &race->trials.items[number];
    double weight = 0;
    race->scratch.count = 0;
    for (int32_t i = 0; i < trial->visits.count; i++) {
        const st_race_visit *visit = &race->visits.items[trial->visits.items[i]];
        if (visit->round < first_round || isnan(st_visit_level(race, visit)))
            continue;
        double correction = st_visit_level(race, visit) - visit->median;
        weight +=
            1 / (variance_of(race, visit) + (first_round ? 0 : doubt_of_rank(race, visit->rank)));
        for (int64_t step = 0; step < visit->count; step++)
            if (!ST_PUSH(&race->pool, &race->scratch, visit->steps[step] + correction))
                return false;
    }
    trial->estimate = st_median(race->scratch.items, race->scratch.count);
    trial->variance = 1 / weight;
    return true;
}

/* Each visit is compared with what the trial's other visits and the cost model say of it. Its
 * share in its rank's sums is replaced, so that contests can be fitted one at a time. */
static void weigh_ranks(st_race *race, const st_race_contest *contest,
                        const st_race_trial_state *trial) {
    double weight = 1 / (contest->model_error * contest->model_error);
    double sum = weight * trial->predicted;
    for (int32_t i = 0; i < trial->visits.count; i++) {
        st_race_visit *visit = &race->visits.items[trial->visits.items[i]];
        visit->level = st_visit_level(race, visit);
        weight += 1 / variance_of(race, visit);
        sum += visit->level / variance_of(race, visit);
    }
    for (int32_t i = 0; i < trial->visits.count; i++) {
        st_race_visit *visit = &race->visits.items[trial->visits.items[i]];
        if (visit->rank < 0)
            continue;
        double own = 1 / variance_of(race, visit);
        double others = (sum - own * visit->level) / (weight - own);
        double excess = visit->median - contest->shifts.items[visit->round] - others;
        double share = 1 / (1 / own + 1 / (weight - own));
        race->ranks[visit->rank].weight += share - visit->weight;
        race->ranks[visit->rank].evidence += share * excess - visit->evidence;
        visit->weight = share;
        visit->evidence = share * excess;
    }
}

/* The lower of the middle two, so that of two ranks the faster is the norm. */
static bool find_median_effect(st_race *race) {
    race->scratch.count = 0;
    for (int rank = 0; rank < race->options.rank_count; rank++)
        if (race->ranks[rank].weight > 0 &&
            !ST_PUSH(&race->pool, &race->scratch, st_rank_effect(race, rank)))
            return false;
    if (race->scratch.count > 0) {
        st_median(race->scratch.items, race->scratch.count); /* sorts them */
        race->median_effect = race->scratch.items[(race->scratch.count - 1) / 2];
    }
    return true;
}

bool st_fit_contest(st_race *race, st_race_contest *contest) {
    enum { SWEEPS = 3 };
    bool ranks_differ = race->options.rank_count > 1, ok = true;
    for (int sweep = ranks_differ ? 0 : SWEEPS; ok && sweep <= SWEEPS; sweep++) {
        for (int32_t i = 0; ok && i < contest->trials.count; i++)
            if (race->trials.items[contest->trials.items[i]].state == ST_TIMED)
                ok = st_estimate_trial(race, contest->trials.items[i], 0);
        st_fit_cost_model(race, contest);
        for (int32_t i = 0; sweep < SWEEPS && i < contest->trials.count; i++)
            weigh_ranks(race, contest, &race->trials.items[contest->trials.items[i]]);
        ok = ok && find_median_effect(race);
    }
    contest->visits_at_fit = contest->visits.count;
    return ok;
}

/* Besides the drift, this takes out the luck for which the trials were chosen. That keeps them
 * ahead of those that were dropped, which would otherwise seem to catch up. */
void st_centre_round(st_race *race, st_race_contest *contest, int32_t round, int32_t first_visit) {
    double sum = 0, count = 0;
    for (int32_t i = first_visit; i < contest->visits.count; i++) {
        const st_race_visit *visit = &race->visits.items[contest->visits.items[i]];
        const st_race_trial_state *trial = &race->trials.items[visit->trial];
        if (visit->round == round && trial->state == ST_TIMED) {
            sum += st_visit_level(race, visit) - trial->estimate;
            count++;
        }
    }
    contest->shifts.items[round] += count > 0 ? sum / count : 0;
}

double st_race_slowdown(const st_race *race, int rank, bool *slow) {
    double excess = st_rank_effect(race, rank) - race->median_effect;
    double weight = race->ranks[rank].weight;
    *slow = weight > 0 && excess > log(1.1) && excess > 3 * sqrt(2 / weight);
    return weight > 0 ? exp(excess) : NAN;
}

double st_race_factor(const st_race *race, int32_t visit_number) {
    const st_race_visit *visit = &race->visits.items[visit_number];
    const st_race_contest *contest = contest_of(race, visit);
    bool in_final = contest->first_block > 0 && visit->round >= contest->first_block;
    if (in_final ? isnan(contest->shifts.items[visit->round])
                 : race->trials.items[visit->trial].finalist)
        return NAN;
    return exp(st_visit_level(race, visit) - visit->median + race->median_effect + contest->scale);
}
