/* The stages that a tuning goes through; tuner.c has their order. Each is an `st_stage` in a file
 * of this folder. */
#pragma once

#include "harness/protocol/requests.h"
#include "harness/tuner/trials.h"

extern const st_stage st_stage_open, st_stage_budgets, st_stage_plan, st_stage_smallest,
    st_stage_choose_reference, st_stage_reference, st_stage_probe, st_stage_quality,
    st_stage_exhaustive, st_stage_heats, st_stage_final, st_stage_advice, st_stage_done;

st_status st_add_item(st_tuner *tuner, st_item item, st_error *error);

/* A task of that kind of request, which takes `more`. `plan` is a plan file's text, or NULL. If
 * memory runs out, it has no request. */
st_task st_task_for(const st_tuner *tuner, const char *kind, int setup,
                    const st_candidate *candidate, const char *plan, int64_t budget_bytes,
                    json_t *more);

/* The first rank's, of a task that did not fail. */
static inline const json_t *st_reply_of(const st_task_outcome *outcome) {
    return json_array_get(outcome->replies, 0);
}

/* Of such a reply to `plan`. */
int64_t st_planned_peak(const st_task_outcome *outcome);

/* quality.c: finds which of its setup's models an admitted trial trains. */
st_status st_note_model(st_tuner *tuner, st_trial *trial, st_error *error);
