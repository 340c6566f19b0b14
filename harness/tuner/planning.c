/* The stage that plans a wave of candidates, and rules out those not worth measuring. */
#include "core/base/hash.h"
#include "harness/tuner/stage.h"

#include <math.h>

static st_status add_jobs(st_tuner *tuner, bool of_solver, st_error *error) {
    for (int32_t i = 0; i < tuner->wave.count; i++) {
        st_entrant *entrant = &tuner->entrants.items[tuner->wave.items[i]];
        if (entrant->progress != ST_TO_PLAN || st_uses_solver(entrant) != of_solver)
            continue;
        const char *objection = of_solver ? st_why_not_solve(tuner, entrant) : NULL;
        if (objection)
            entrant->progress = ST_PLANNED;
        ST_TRY(objection ? st_rule_out(entrant, ST_STATUS_SKIPPED, objection, error)
                         : st_tuner_add_job(tuner, tuner->wave.items[i], 0, error));
    }
    return ST_OK;
}

/* The stage is gone through until the whole wave is planned, the solver's candidates last. */
static st_status begin_plan(st_tuner *tuner, st_error *error) {
    ST_TRY(add_jobs(tuner, false, error));
    return tuner->jobs.count > 0 ? ST_OK : add_jobs(tuner, true, error);
}

static bool wave_is_planned(const st_tuner *tuner) {
    for (int32_t i = 0; i < tuner->wave.count; i++)
        if (tuner->entrants.items[tuner->wave.items[i]].progress == ST_TO_PLAN)
            return false;
    return true;
}

/* Asked to fit in one byte, the planner goes as low as it can. */
static void describe_plan(const st_tuner *tuner, st_task *task) {
    const st_entrant *entrant = &tuner->entrants.items[st_job_of(tuner, task).first];
    task->kind = ST_TASK_PLAN;
    task->setup = entrant->setup;
    task->candidate = entrant->candidate;
    task->plan = entrant->plan;
    task->measures = st_uses_solver(entrant) && !entrant->plan;
    task->budget_bytes =
        tuner->options.objective == ST_OBJECTIVE_MEMORY ? 1 : entrant->row.budget_bytes;
}

static st_status tell_plan(st_tuner *tuner, int team, const st_task *task,
                           const st_task_outcome *outcome, st_error *error) {
    (void)team;
    st_entrant *entrant = &tuner->entrants.items[st_job_of(tuner, task).first];
    st_pool *pool = &tuner->pool;
    const st_plan_summary *summary = &outcome->plan.summary;
    entrant->progress = ST_PLANNED;
    entrant->program = outcome->plan.program;
    entrant->is_exact = outcome->plan.exact;
    entrant->estimate = summary->estimate;
    if (entrant->ran)
        return ST_OK;
    if (outcome->ending == ST_TASK_REFUSED && outcome->error.status != ST_FAILED)
        return st_rule_out(entrant, ST_STATUS_SKIPPED,
                           st_pool_format(pool, "%s", outcome->error.message), error);
    if (outcome->ending != ST_TASK_DONE)
        return st_rule_out(entrant, st_failure_status(outcome),
                           st_pool_format(pool, "while planning: %s", outcome->error.message),
                           error);
    st_trial_row *row = &entrant->row;
    row->planned_peak_bytes = summary->planned_peak_bytes;
    row->swapped_bytes = summary->swapped_bytes;
    row->flops = summary->flops;
    row->recomputed_flops = summary->recomputed_flops;
    row->parameters = summary->parameters;
    row->sparsity = summary->sparsity;
    row->lower_bound_bytes = summary->lower_bound_bytes;
    row->predicted_ms = 1e3 * st_roofline_seconds(&summary->estimate);
    row->predicted_step_ms = 1e3 * summary->estimate.seconds;
    row->cost_source = st_cost_source(&summary->estimate);
    if (tuner->survey.runner) {
        row->cost_source = row->predicted_ms > 0 ? "runner" : "";
        row->predicted_ms = row->predicted_step_ms =
            row->predicted_ms > 0 ? row->predicted_ms : NAN;
    }
    entrant->persistent_bytes = summary->persistent_bytes;
    if (!(entrant->plan = json_dumps(outcome->plan.file, JSON_COMPACT)))
        return ST_OUT_OF_MEMORY(error);
    if (row->planned_peak_bytes > row->budget_bytes)
        return st_rule_out(
            entrant, ST_STATUS_OVER_BUDGET,
            st_pool_format(pool, "needs %s", st_format_bytes_up(row->planned_peak_bytes).text),
            error);
    return ST_OK;
}

/* Under the entrant's budget or a smaller one. */
static const st_entrant *find_original(const st_tuner *tuner, const st_entrant *entrant) {
    const st_entrant *original = NULL;
    for (int32_t c = entrant->contest; c >= 0 && !original; c = tuner->contests.items[c].smaller)
        original = st_map_find(&tuner->contests.items[c].programs, &entrant->program,
                               sizeof entrant->program);
    return original;
}

/* The first with each program stands for the others. Masks are data, so models that differ only in
 * them share a program, and are told apart here. */
static st_status sift(st_tuner *tuner, int32_t id, st_error *error) {
    st_entrant *entrant = &tuner->entrants.items[id];
    st_map *programs = &tuner->contests.items[entrant->contest].programs;
    ST_TRY(st_note_model(tuner, id, error));
    entrant->program =
        st_hash_integer(st_hash_integer(entrant->program, entrant->setup), entrant->model);
    const st_entrant *twin = find_original(tuner, entrant);
    if (twin && !entrant->ran) {
        entrant->progress = ST_CONTENDING; /* through its twin */
        entrant->row.duplicate_of = twin->row.id;
        return st_rule_out(
            entrant, ST_STATUS_DUPLICATE,
            st_pool_format(&tuner->pool, "same program as trial %lld", (long long)twin->row.id),
            error);
    }
    const char *objection = st_why_not_measure_seed(tuner, entrant);
    if (objection)
        return st_rule_out(entrant, ST_STATUS_SKIPPED, objection, error);
    entrant->progress = ST_CONTENDING;
    tuner->has_contender = true;
    if (!st_map_store(&tuner->pool, programs, &entrant->program, sizeof entrant->program,
                      entrant) ||
        (entrant->row.status == ST_STATUS_OK && !ST_PUSH(&tuner->pool, &tuner->contenders, id)))
        return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}

static st_miss miss_of(const st_tuner *tuner, const st_entrant *nearest) {
    const st_contest_entry *contest = &tuner->contests.items[nearest->contest];
    const st_entrant *bounded = nearest;
    for (int32_t i = 0; i < st_member_count(contest); i++) {
        const st_entrant *each = &tuner->entrants.items[st_member(contest, i)];
        if (each->row.status == ST_STATUS_OVER_BUDGET &&
            each->row.lower_bound_bytes < bounded->row.lower_bound_bytes)
            bounded = each;
    }
    return (st_miss){contest->budget_bytes,
                     nearest->row.planned_peak_bytes,
                     bounded->row.lower_bound_bytes,
                     nearest->candidate,
                     bounded->candidate,
                     true};
}

/* Where planning crashed, neither the budget nor the knobs are known to be to blame, and the
 * results say what happened. */
st_status st_explain_no_contender(st_tuner *tuner, st_error *error) {
    const st_entrant *nearest = NULL;
    for (int32_t id = 0; id < tuner->entrants.count; id++) {
        const st_entrant *entrant = &tuner->entrants.items[id];
        const st_trial_row *row = &entrant->row;
        if (row->status == ST_STATUS_SKIPPED || st_is_unused(entrant))
            continue;
        if (row->status != ST_STATUS_OVER_BUDGET)
            return ST_OK;
        if (!nearest || row->planned_peak_bytes - row->budget_bytes <
                            nearest->row.planned_peak_bytes - nearest->row.budget_bytes)
            nearest = entrant;
    }
    if (!nearest)
        return ST_FAIL(error, ST_BAD_INPUT, "%s", tuner->entrants.items[0].row.message);
    st_error_set(error, ST_NO_FIT, "no plan fits in %s; the smallest needs %s",
                 st_format_bytes(nearest->row.budget_bytes).text,
                 st_format_bytes_up(nearest->row.planned_peak_bytes).text);
    if (nearest->persistent_bytes > 0 || !tuner->survey.runner)
        st_error_set(error, ST_NO_FIT, "%s (parameters and optimizer state: %s)", error->message,
                     st_format_bytes(nearest->persistent_bytes).text);
    tuner->miss = miss_of(tuner, nearest);
    if (tuner->miss.lower_bound_bytes > 0 || !tuner->survey.runner)
        st_miss_explain(&tuner->miss, error);
    if (tuner->options.workload_count > 1)
        st_error_locate(error, "%s", nearest->row.workload);
    return ST_NO_FIT;
}

static st_status sift_level(st_tuner *tuner, bool ran, int32_t level, st_error *error) {
    for (int32_t i = 0; i < tuner->wave.count; i++) {
        const st_entrant *entrant = &tuner->entrants.items[tuner->wave.items[i]];
        if (entrant->ran == ran && (ran || entrant->row.status == ST_STATUS_OK) &&
            tuner->contests.items[entrant->contest].level == level)
            ST_TRY(sift(tuner, tuner->wave.items[i], error));
    }
    return ST_OK;
}

/* The originals are those that ran in an earlier attempt, and then those of the smallest budget. */
static st_status end_plan(st_tuner *tuner, st_error *error) {
    if (!tuner->race && wave_is_planned(tuner))
        ST_TRY(st_add_seeds(tuner, error));
    if (wave_is_planned(tuner))
        ST_TRY(st_call_reserves(tuner, error));
    if (!wave_is_planned(tuner)) {
        tuner->next_stage = &st_stage_plan;
        return ST_OK;
    }
    tuner->contenders.count = 0;
    for (int ran = 1; ran >= 0; ran--)
        for (int32_t level = 0; level < tuner->levels; level++)
            ST_TRY(sift_level(tuner, ran, level, error));
    for (int32_t i = 0; tuner->has_contender && i < tuner->wave.count; i++) {
        const st_entrant *entrant = &tuner->entrants.items[tuner->wave.items[i]];
        if (!entrant->ran && entrant->row.status != ST_STATUS_OK)
            ST_TRY(st_record_entrant(tuner, tuner->wave.items[i], error));
    }
    return ST_OK;
}

const st_stage st_stage_plan = {
    .activity = "planning",
    .begin = begin_plan,
    .describe = describe_plan,
    .tell = tell_plan,
    .end = end_plan,
};
