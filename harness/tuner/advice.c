/* The last stage. A runner may keep a knob's value out of the search because it suits only some
 * users, and suggest it instead. Where a budget was missed, this plans with that value, and says so
 * if it would fit. A job is an entrant that missed, and a knob. */
#include "harness/tuner/stage.h"

/* Of those with, or without, more than one microbatch. -1 if there is none, or the budget was met.
 * Both are tried, since a value may save little once gradients add up. */
static int32_t nearest_miss(const st_tuner *tuner, const st_contest_entry *contest, bool in_parts) {
    const st_entrant *nearest = NULL;
    for (int32_t i = 0; i < st_member_count(contest); i++) {
        const st_entrant *each = &tuner->entrants.items[st_member(contest, i)];
        const st_entrant *own = each->row.status == ST_STATUS_DUPLICATE
                                    ? &tuner->entrants.items[each->row.duplicate_of]
                                    : each;
        if (own->ran && own->row.status == ST_STATUS_OK)
            return -1;
        if (each->row.status == ST_STATUS_OVER_BUDGET &&
            (each->candidate.values[ST_KNOB_MICROBATCHES] > 1) == in_parts &&
            (!nearest || each->row.planned_peak_bytes < nearest->row.planned_peak_bytes))
            nearest = each;
    }
    return nearest ? (int32_t)nearest->row.id : -1;
}

static const st_space *suggestions_for(const st_tuner *tuner, int32_t id) {
    const st_offer *offer = tuner->survey.setups[tuner->entrants.items[id].setup].offer;
    return offer ? &offer->suggested : NULL;
}

static st_status begin_advice(st_tuner *tuner, st_error *error) {
    for (int32_t i = 0; tuner->options.listener.advised && i < 2 * tuner->contests.count; i++) {
        const st_contest_entry *contest = &tuner->contests.items[i / 2];
        int32_t id = nearest_miss(tuner, contest, i % 2);
        const st_space *suggested = id < 0 ? NULL : suggestions_for(tuner, id);
        for (st_knob knob = 0; suggested && knob < ST_KNOB_COUNT; knob++)
            if (suggested->counts[knob] > 0 &&
                !st_space_lists(contest->workload->space, knob, suggested->values[knob][0]))
                ST_TRY(st_tuner_add_job(tuner, id, (int32_t)knob, error));
    }
    return ST_OK;
}

static void describe_advice(const st_tuner *tuner, st_task *task) {
    st_job job = st_job_of(tuner, task);
    const st_entrant *entrant = &tuner->entrants.items[job.first];
    task->kind = ST_TASK_PLAN;
    task->setup = entrant->setup;
    task->candidate = entrant->candidate;
    task->candidate.values[job.second] = suggestions_for(tuner, job.first)->values[job.second][0];
    task->budget_bytes = entrant->row.budget_bytes;
}

static st_status tell_advice(st_tuner *tuner, int team, const st_task *task,
                             const st_task_outcome *outcome, st_error *error) {
    (void)team;
    st_job job = st_job_of(tuner, task);
    st_knob knob = (st_knob)job.second;
    const st_entrant *entrant = &tuner->entrants.items[job.first];
    st_contest_entry *contest = &tuner->contests.items[entrant->contest];
    int64_t peak_bytes = outcome->plan.summary.planned_peak_bytes;
    if (outcome->ending != ST_TASK_DONE || peak_bytes > task->budget_bytes || contest->is_advised)
        return ST_OK;
    const char *condition = tuner->survey.setups[task->setup].offer->conditions[knob];
    const char *advice = st_pool_format(
        &tuner->pool, "only a plan with --set %s=%s would fit in %s, needing %s%s%s",
        st_knob_name(knob), st_knob_format(knob, task->candidate.values[knob]).text,
        st_format_bytes(task->budget_bytes).text, st_format_bytes_up(peak_bytes).text,
        *condition ? "; list it if " : "", condition);
    if (!advice)
        return ST_OUT_OF_MEMORY(error);
    contest->is_advised = true;
    tuner->options.listener.advised(tuner->options.listener.context, advice);
    return ST_OK;
}

const st_stage st_stage_advice = {
    .activity = "looking for what would fit",
    .begin = begin_advice,
    .describe = describe_advice,
    .tell = tell_advice,
    .end = st_finish,
};
