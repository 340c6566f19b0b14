/* The stage in which all ranks probe each workload's gradient flow together. */
#include "harness/tuner/stage.h"

/* Correlations need samples, which are dear where a step takes seconds. */
enum { SLOW_PROBE_STEPS = 3 };

static st_status begin_probe(st_tuner *tuner, st_error *error) {
    for (int w = 0; w < tuner->options.workload_count; w++) {
        int first = tuner->options.workloads[w].first_setup;
        for (int s = first; s < first + tuner->options.workloads[w].setup_count; s++) {
            if (tuner->setups[first].probed || tuner->setups[s].contender < 0)
                continue;
            tuner->setups[first].probed = true;
            ST_TRY(st_tuner_add_job(tuner, tuner->setups[s].contender, 0, error));
        }
    }
    return ST_OK;
}

/* The flow is the unchanged model's. */
static void describe_probe(const st_tuner *tuner, st_task *task) {
    const st_entrant *entrant = &tuner->entrants.items[st_job_of(tuner, task).first];
    bool alone = tuner->options.team_count * tuner->options.team_size == 1;
    task->kind = ST_TASK_PROBE;
    task->setup = entrant->setup;
    task->candidate =
        st_candidate_is_lossy(&entrant->candidate) ? st_candidate_default() : entrant->candidate;
    task->budget_bytes = tuner->survey.share_bytes;
    task->trial.steps = tuner->reference_seconds > 1 ? SLOW_PROBE_STEPS + alone : ST_PROBE_STEPS;
}

static st_status tell_probe(st_tuner *tuner, int team, const st_task *task,
                            const st_task_outcome *outcome, st_error *error) {
    (void)team;
    const st_tuner_listener *listener = &tuner->options.listener;
    return listener->probed(
        listener->context, tuner->entrants.items[st_job_of(tuner, task).first].row.workload,
        outcome->ending == ST_TASK_DONE ? &outcome->flow : NULL, outcome->error.message, error);
}

const st_stage st_stage_probe = {
    .activity = "probing the gradient flow",
    .where = ST_ON_ALL_TOGETHER,
    .begin = begin_probe,
    .describe = describe_probe,
    .tell = tell_probe,
};
