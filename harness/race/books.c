/* The race's books: who has entered, what is under way, and what has been told. */
#include "harness/race/state.h"
#include "results/analysis/statistics.h"

#include <math.h>
#include <stdlib.h>

st_status st_race_create(const st_race_options *options, st_race **race, st_error *error) {
    st_race *made = calloc(1, sizeof *made);
    if (!made)
        return ST_OUT_OF_MEMORY(error);
    made->options = *options;
    made->anchor = -1;
    made->contests = ST_NEW(&made->pool, st_race_contest, options->contest_count);
    made->ranks = ST_NEW(&made->pool, st_rank_pace, options->rank_count);
    bool ok = made->contests && made->ranks;
    for (int32_t c = 0; ok && c < options->contest_count; c++)
        ok = ST_PUSH(&made->pool, &made->contests[c].shifts, 0);
    if (!ok) {
        st_race_destroy(made);
        return ST_OUT_OF_MEMORY(error);
    }
    *race = made;
    return ST_OK;
}

void st_race_destroy(st_race *race) {
    if (!race)
        return;
    st_pool_release(&race->pool);
    free(race);
}

st_status st_race_enter(st_race *race, const st_race_trial *trial, int32_t *number,
                        st_error *error) {
    *number = race->trials.count;
    if (!ST_PUSH(&race->pool, &race->contests[trial->contest].trials, *number) ||
        !ST_PUSH(&race->pool, &race->trials, (st_race_trial_state){.is = *trial}))
        return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}

/* A hiccup counts as no more than a step that is a third slower. */
static void note_noise(st_race *race, const st_race_visit *visit) {
    double sum = 0, squares = 0, count = (double)visit->count;
    for (int64_t i = 0; i < visit->count; i++) {
        double deviation = fmax(-0.3, fmin(0.3, visit->steps[i] - visit->median));
        sum += deviation;
        squares += deviation * deviation;
    }
    race->squares += squares - sum * sum / count;
    race->degrees += count - 1;
}

static st_status add_visit(st_race *race, st_race_visit visit, const double *step_ms,
                           int32_t *number, st_error *error) {
    st_race_trial_state *trial = &race->trials.items[visit.trial];
    st_race_contest *contest = &race->contests[trial->is.contest];
    double *steps = ST_NEW(&race->pool, double, visit.count);
    if (!steps)
        return ST_OUT_OF_MEMORY(error);
    for (int64_t i = 0; i < visit.count; i++) {
        steps[i] = log(fmax(step_ms[i], 1e-9) / trial->is.work);
        contest->spent_ms += step_ms[i];
    }
    visit.steps = steps;
    visit.median = st_median(steps, visit.count);
    note_noise(race, &visit);
    *number = race->visits.count;
    if (trial->state < ST_TIMED) {
        trial->state = ST_TIMED;
        contest->timed++;
    }
    /* Estimates stand still during a round, as it is centred on them. */
    if (!ST_PUSH(&race->pool, &race->visits, visit) ||
        !ST_PUSH(&race->pool, &trial->visits, *number) ||
        !ST_PUSH(&race->pool, &contest->visits, *number) ||
        (visit.round == 0 && trial->visits.count == 1 && !st_estimate_trial(race, visit.trial, 0)))
        return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}

st_status st_race_recall(st_race *race, int32_t trial, const double *step_ms, int64_t count,
                         double factor, int32_t *visit, st_error *error) {
    st_race_visit made = {.trial = trial, .rank = -1, .count = count, .offset = log(factor)};
    return add_visit(race, made, step_ms, visit, error);
}

void st_race_hurry(st_race *race) {
    race->hurried = true;
}

static st_race_contest *contest_on(const st_race *race, int rank) {
    return &race->contests[race->trials.items[race->ranks[rank].request.trial].is.contest];
}

/* An offer may rule out all that was left of a round, and then the next one begins. */
static bool offer(st_race *race, int32_t number, int rank) {
    st_race_contest *contest = &race->contests[number];
    if (race->in_final)
        return st_final_offer(race, number, rank);
    while (contest->is_open) {
        if (st_heats_offer(race, contest, rank))
            return true;
        if (contest->running > 0)
            return false;
        if (st_heats_advance(race, contest, &(st_error){0}) != ST_OK)
            contest->is_open = false; /* out of memory, which the next telling will report */
    }
    return false;
}

bool st_race_ask(st_race *race, int rank, st_visit_request *request) {
    bool found = st_final_continue(race, rank);
    while (race->next_contest < race->options.contest_count &&
           !race->contests[race->next_contest].is_open)
        race->next_contest++;
    for (int32_t c = race->next_contest; !found && c < race->options.contest_count; c++)
        found = offer(race, c, rank);
    if (!found)
        return false;
    *request = race->ranks[rank].request;
    contest_on(race, rank)->running++;
    race->running++;
    return true;
}

st_status st_race_tell(st_race *race, int rank, const double *step_ms, int64_t count,
                       int32_t *visit, st_error *error) {
    const st_rank_pace *pace = &race->ranks[rank];
    st_race_contest *contest = contest_on(race, rank);
    contest->running--;
    race->running--;
    st_race_visit made = {
        .trial = pace->request.trial, .round = pace->round, .rank = rank, .count = count};
    if (count > 0)
        ST_TRY(add_visit(race, made, step_ms, visit, error));
    else
        race->trials.items[made.trial].state = ST_FAILED_OUT;
    return race->in_final ? ST_OK : st_heats_advance(race, contest, error);
}

bool st_race_is_over(const st_race *race) {
    if (race->running > 0)
        return false;
    for (int rank = 0; rank < race->options.rank_count; rank++)
        if (race->ranks[rank].block_left > 0)
            return false;
    for (int32_t c = race->next_contest; c < race->options.contest_count; c++)
        if (race->contests[c].is_open)
            return false;
    return true;
}

st_standing st_race_standing(const st_race *race, int32_t trial_number) {
    const st_race_trial_state *trial = &race->trials.items[trial_number];
    double scale = race->median_effect + race->contests[trial->is.contest].scale;
    return (st_standing){trial->is.work * exp(trial->predicted + scale),
                         trial->state == ST_PASSED_OVER, trial->finalist, trial->tied};
}
