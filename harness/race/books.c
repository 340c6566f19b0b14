/* The race's books: who has entered, what is under way, and what has been told. */
#include "harness/race/state.h"

#include <math.h>
#include <stdlib.h>

/* Of visits to a workload, on each rank. */
static const double patience_ms = 60e3;

static bool create_workload(st_race *race, st_race_workload *workload) {
    const st_race_options *options = &race->options;
    *workload = (st_race_workload){
        .leaders = ST_NEW(&race->pool, int32_t, options->budget_count),
        .fruitless = ST_NEW(&race->pool, int32_t, options->budget_count),
        .lanes = ST_NEW(&race->pool, st_lane, options->rank_count),
        .fastest = INFINITY,
        .loading_ms = NAN,
        .pacer = -1,
        .warmup = 1,
        .model.hopes = ST_NEW(&race->pool, float, (int64_t)ST_MOST_TRAITS *ST_MOST_TRAITS)};
    if (!workload->leaders || !workload->fruitless || !workload->lanes || !workload->model.hopes)
        return false;
    for (int rank = 0; rank < options->rank_count; rank++)
        workload->lanes[rank].last_pace = -1;
    st_fit_workload(race, workload);
    return !race->is_out_of_memory;
}

st_status st_race_create(const st_race_options *options, st_race **race, st_error *error) {
    st_race *made = calloc(1, sizeof *made);
    if (!made)
        return ST_OUT_OF_MEMORY(error);
    made->options = *options;
    made->workloads = ST_NEW(&made->pool, st_race_workload, options->workload_count);
    made->ranks = ST_NEW(&made->pool, st_race_rank, options->rank_count);
    bool ok = made->workloads && made->ranks;
    for (int32_t w = 0; ok && w < options->workload_count; w++)
        ok = create_workload(made, &made->workloads[w]);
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

static st_status status_of(const st_race *race, st_error *error) {
    return race->is_out_of_memory ? ST_OUT_OF_MEMORY(error) : ST_OK;
}

st_status st_race_enter(st_race *race, const st_race_trial *trial, int32_t *number,
                        st_error *error) {
    st_race_workload *workload = &race->workloads[trial->workload];
    st_race_trial_state made = {trial->workload,
                                trial->budget,
                                .work = trial->work,
                                .peak_bytes = trial->peak_bytes,
                                .traits = st_learn_traits(race, &workload->model, &trial->knobs),
                                .may_win = trial->may_win,
                                .unpredicted = trial->unpredicted,
                                .has_no_heat = trial->has_no_heat,
                                .level = NAN};
    for (int i = 0; i < ST_RACE_FEATURES; i++)
        made.features[i] = trial->features[i];
    *number = race->trials.count;
    if (!ST_RACE_PUSH(race, &race->trials, made))
        ST_RACE_PUSH(race, &workload->trials, *number);
    return status_of(race, error);
}

st_status st_race_enter_duplicate(st_race *race, int32_t original, const st_race_knobs *knobs,
                                  st_error *error) {
    st_cost_model *model = &race->workloads[st_trial_at(race, original)->workload].model;
    st_race_duplicate made = {original, st_learn_traits(race, model, knobs)};
    ST_RACE_PUSH(race, &model->duplicates, made);
    return status_of(race, error);
}

/* The earlier attempt's usual pace becomes the zero of this one's paces. */
st_status st_race_recall(st_race *race, int32_t number, st_estimate step_ms, int32_t visits,
                         st_error *error) {
    st_race_trial_state *trial = st_trial_at(race, number);
    double deviation = fmax(0.005, log(step_ms.high / step_ms.low) / 4);
    st_race_visit visit = {.pace = -1,
                           .level = log(step_ms.median / trial->work),
                           .variance = st_square(deviation),
                           .is_calm = true,
                           .is_paced = true};
    if (ST_RACE_PUSH(race, &trial->visits, visit) ||
        ST_RACE_PUSH(race, &race->workloads[trial->workload].timed, number))
        return status_of(race, error);
    trial->state = ST_TIMED;
    trial->visit_count = visits;
    st_estimate_trial(race, trial);
    return status_of(race, error);
}

void st_race_invite(st_race *race, int32_t trial) {
    st_trial_at(race, trial)->is_invited = true;
}

void st_race_hurry(st_race *race) {
    race->hurried = true;
}

static bool offer(st_race *race, int32_t number, int rank) {
    st_race_workload *workload = &race->workloads[number];
    if (!workload->is_open ||
        !(race->in_final ? st_final_offer : st_heats_offer)(race, workload, rank))
        return false;
    race->ranks[rank].workload = number;
    workload->running++;
    return true;
}

/* A rank stays with a workload for as long as it can, as any other needs a runner of its own. */
bool st_race_ask(st_race *race, int rank, st_visit_request *request) {
    int32_t last = race->ranks[rank].workload;
    bool found = offer(race, last, rank);
    for (int32_t w = 0; !found && w < race->options.workload_count; w++)
        found = w != last && offer(race, w, rank);
    if (found)
        *request = race->ranks[rank].request;
    return found;
}

static int64_t take_steps(st_race *race, st_race_workload *workload, int rank, const double *times,
                          int64_t count) {
    st_note_steps(race, workload, rank, times, count);
    if (race->ranks[rank].role == ST_HEAT)
        return st_take_heat(race, workload, rank, times, count);
    if (race->ranks[rank].role != ST_BLOCK)
        return st_take_pace(race, workload, rank, times, count);
    st_take_turn(race, workload, rank, st_time_steps(race, workload, times, count));
    return count;
}

st_status st_race_tell(st_race *race, int rank, const double *step_ms, int64_t count,
                       double whole_ms, int64_t *samples, st_error *error) {
    st_race_trial_state *trial = st_trial_at(race, race->ranks[rank].request.trial);
    st_race_workload *workload = &race->workloads[trial->workload];
    double *times = calloc((size_t)count + 1, sizeof *times);
    if (!times)
        return ST_OUT_OF_MEMORY(error);
    double steps_ms = 0;
    for (int64_t i = 0; i < count; i++) {
        times[i] = log(fmax(step_ms[i], 1e-9) / trial->work);
        workload->fastest = fmin(workload->fastest, times[i]);
        steps_ms += step_ms[i] * (1 + (double)race->ranks[rank].request.warmup / (double)count);
    }
    if (count > 0 && trial->state == ST_TIMED) /* a first visit also checks, and may compile */
        workload->loading_ms = fmin(workload->loading_ms, whole_ms - steps_ms);
    workload->waited_ms += whole_ms;
    workload->is_thrifty = workload->waited_ms > patience_ms * race->options.rank_count;
    workload->running--;
    workload->owing -= st_owes_pace(&workload->lanes[rank]);
    *samples = count > 0 ? take_steps(race, workload, rank, times, count) : 0;
    workload->owing += st_owes_pace(&workload->lanes[rank]);
    free(times);
    if (count == 0) {
        trial->state = ST_FAILED_OUT;
        st_find_leaders(race, workload);
    }
    if (count == 0 && race->ranks[rank].role == ST_BLOCK)
        st_take_turn(race, workload, rank, (st_timing){0});
    if (!race->in_final)
        st_heats_advance(race, workload);
    return status_of(race, error);
}

bool st_race_is_over(const st_race *race) {
    for (int32_t w = 0; w < race->options.workload_count; w++)
        if (race->workloads[w].is_open || race->workloads[w].running > 0)
            return false;
    return true;
}

/* A newcomer gets two visits, and the pacer one for every three of the others. */
int64_t st_race_visits_left(const st_race *race) {
    int64_t count = 0;
    for (int rank = 0; rank < race->options.rank_count; rank++)
        count += race->ranks[rank].turns_left;
    for (int32_t w = 0; w < race->options.workload_count; w++) {
        const st_race_workload *own = &race->workloads[w];
        int64_t heats = 2 * (int64_t)own->newcomers.count + own->again.count - own->next_again;
        count += own->running + heats * 4 / 3;
        if (own->final.begun < ST_LEAST_BLOCKS)
            count += (int64_t)own->final.finalists.count * (ST_LEAST_BLOCKS - own->final.begun);
    }
    return count;
}
