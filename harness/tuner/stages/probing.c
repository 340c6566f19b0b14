/* The stage in which all ranks probe each workload's gradient flow together. */
#include "harness/judge/flow.h"
#include "harness/tuner/stages/stages.h"

#include <math.h>

/* Correlations need samples, which are dear where a step takes seconds, or where the user asked
 * only for a few. */
enum { SLOW_PROBE_STEPS = 3, MOST_STEPS_AFTER_RUN = 6 };

/* After `run`, the flow may show where a plan went wrong. A search that is out of time leaves it to
 * a later attempt. */
static st_status begin_probe(st_tuner *tuner, st_error *error) {
    for (int setup = 0; !tuner->hurried && setup < tuner->options.workloads->setups.count;
         setup++) {
        st_trial *trial = tuner->setups[setup].example;
        st_setup_state *first =
            &tuner->setups[st_asked(tuner, tuner->survey.setups[setup].workload)->first_setup];
        if (first->probed || !trial ||
            (!st_searches(tuner) && trial->row.status != ST_STATUS_OK &&
             trial->row.status != ST_STATUS_WRONG))
            continue;
        first->probed = true;
        ST_TRY(st_add_item(tuner, (st_item){trial, .setup = setup}, error));
    }
    return ST_OK;
}

/* A search's flow is the unchanged model's. */
static st_task describe_probe(const st_tuner *tuner, const st_item *item, int group) {
    (void)group;
    const st_trial *trial = item->trial;
    st_candidate candidate = trial->key.candidate;
    if (!st_searches(tuner))
        return st_task_for(
            tuner, "probe", 0, &candidate, trial->plan, trial->row.budget_bytes,
            json_pack("{si}", "steps",
                      (int)fmax(1, fmin((double)trial->steps_taken, MOST_STEPS_AFTER_RUN))));
    bool alone = tuner->options.group_count * tuner->options.group_size == 1;
    candidate = st_candidate_is_lossy(&candidate) ? st_candidate_default() : candidate;
    return st_task_for(
        tuner, "probe", item->setup, &candidate, NULL, tuner->survey.share_bytes,
        json_pack("{si}", "steps",
                  tuner->reference_seconds > 1 ? SLOW_PROBE_STEPS + alone : ST_PROBE_STEPS));
}

static st_status tell_probe(st_tuner *tuner, const st_item *item, int group,
                            const st_task_outcome *outcome, st_error *error) {
    (void)group;
    const st_tuner_listener *listener = &tuner->options.listener;
    st_pool pool = {0};
    st_flow flow;
    st_error failure = outcome->failure;
    bool has_flow = failure.status == ST_OK &&
                    st_flow_from_probes(&pool, outcome->replies, &flow, &failure) == ST_OK;
    st_status status = !listener->probed
                           ? ST_OK
                           : listener->probed(listener->context, item->trial->row.workload,
                                              has_flow ? &flow : NULL, failure.message, error);
    st_pool_release(&pool);
    return status;
}

const st_stage st_stage_probe = {
    .activity = "probing the gradient flow",
    .where = ST_ON_ALL_TOGETHER,
    .begin = begin_probe,
    .describe = describe_probe,
    .tell = tell_probe,
};
