/* Translates between the tuner's tasks and the runners' protocol. */
#include "harness/mpi/coordinator.h"

#include "core/text/json.h"
#include "harness/runner/outside.h"

#include <string.h>

static json_t *request_with(const st_task *task, const st_plan_choice *choice) {
    st_trial_request trial = task->trial;
    trial.plan = *choice;
    switch (task->kind) {
    case ST_TASK_PLAN:
        return st_request_plan(choice);
    case ST_TASK_REFERENCE:
        return st_request_reference(choice, task->perturbation, task->exact);
    case ST_TASK_PROBE:
        return st_request_probe(choice, task->trial.steps);
    case ST_TASK_QUALITY:
        return st_request_quality(choice, task->trial.steps);
    case ST_TASK_TRIAL:
        return st_request_trial(&trial);
    default:
        return NULL;
    }
}

static st_status send_task(st_coordinator *self, int team, const st_task *task, st_error *error) {
    static const st_reach reaches[] = {
        [ST_TASK_OPEN] = ST_REACH_EACH,      [ST_TASK_PLAN] = ST_REACH_LEADER,
        [ST_TASK_REFERENCE] = ST_REACH_TEAM, [ST_TASK_PROBE] = ST_REACH_WORLD,
        [ST_TASK_QUALITY] = ST_REACH_TEAM,   [ST_TASK_TRIAL] = ST_REACH_TEAM};
    const st_transport *transport = self->transport;
    json_t *file = task->plan ? json_loads(task->plan, 0, NULL) : NULL;
    if (task->plan && !file)
        return ST_FAIL(error, ST_BAD_INPUT, "a stored plan is damaged");
    st_plan_choice choice = {task->candidate, file, task->budget_bytes,
                             task->kind == ST_TASK_PROBE ? transport->size : transport->team_size,
                             task->measures};
    st_order order = {self->opens[task->setup],   request_with(task, &choice),
                      task->kind == ST_TASK_OPEN, task->check_data,
                      task->timeout_seconds,      reaches[task->kind]};
    json_decref(file);
    if (self->outside && order.request)
        order.request =
            st_json_put(order.request, "candidate", st_candidate_to_full_json(&task->candidate));
    return st_errand_send(self->transport, team, &order, &self->errands[team], error);
}

static st_status combine_probes(st_pool *pool, const st_errand *errand, st_flow *flow,
                                st_error *error) {
    json_t *replies = json_array();
    for (int i = 0; i < errand->count; i++)
        replies = st_json_append(replies, json_incref(st_errand_reply(errand, i)));
    st_status status =
        replies ? st_outside_read_probes(pool, replies, flow, error) : ST_OUT_OF_MEMORY(error);
    json_decref(replies);
    return status;
}

static st_status read_replies(st_pool *pool, st_task_kind kind, bool outside,
                              const st_errand *errand, st_task_outcome *outcome) {
    st_error *error = &outcome->error;
    json_t *first = outcome->reference = st_errand_reply(errand, 0);
    if (kind == ST_TASK_PLAN)
        return st_read_plan(first, &outcome->plan, error);
    if (kind == ST_TASK_PROBE)
        return outside ? combine_probes(pool, errand, &outcome->flow, error)
                       : st_read_probe(pool, first, &outcome->flow, error);
    if (kind == ST_TASK_QUALITY)
        return st_read_quality(first, &outcome->quality, error);
    outcome->opens = ST_NEW(pool, st_open_reply, errand->count);
    outcome->trials = ST_NEW(pool, st_trial_reply, errand->count);
    if (!outcome->opens || !outcome->trials)
        return ST_OUT_OF_MEMORY(error);
    for (int i = 0; i < errand->count && kind != ST_TASK_REFERENCE; i++)
        ST_TRY(kind == ST_TASK_OPEN
                   ? st_read_open(st_errand_reply(errand, i), &outcome->opens[i], error)
                   : st_read_trial(pool, st_errand_reply(errand, i), &outcome->trials[i], error));
    return ST_OK;
}

/* An outside runner declines a candidate, so its bad input is the user's, and ends the tuning. */
static st_status give_up(st_coordinator *self, const json_t *reply, const st_error *cause,
                         st_error *error) {
    const char *details =
        json_string_value(json_object_get(json_object_get(reply, "error"), "details"));
    self->details = details ? st_pool_format(&self->pool, "%s", details) : NULL;
    *error = *cause;
    return error->status;
}

static st_status tell(st_coordinator *self, int team, double now_seconds, st_error *error) {
    st_errand *errand = &self->errands[team];
    st_task_kind kind = st_tuner_task_of(self->tuner, team)->kind;
    st_pool pool = {0};
    st_task_outcome outcome = {.ending = ST_TASK_DONE};
    st_runner_state state;
    int culprit;
    st_notices_hear(&self->notices, self->transport, errand);
    if (st_errand_status(errand, &state, &culprit, &outcome.error) != ST_OK ||
        read_replies(&pool, kind, self->outside, errand, &outcome) != ST_OK)
        outcome.ending = state == ST_RUNNER_REPLIED     ? ST_TASK_REFUSED
                         : state == ST_RUNNER_TIMED_OUT ? ST_TASK_TIMED_OUT
                                                        : ST_TASK_CRASHED;
    /* A file may be missing on one host alone, so say where another host's complaint comes from. */
    const st_place *places = self->transport->places;
    if (outcome.ending == ST_TASK_REFUSED && kind == ST_TASK_OPEN &&
        strcmp(places[culprit].host, places[0].host) != 0)
        st_error_locate(&outcome.error, "on %s", places[culprit].host);
    st_status status =
        self->outside && outcome.ending == ST_TASK_REFUSED && outcome.error.status == ST_BAD_INPUT
            ? give_up(self, st_errand_reply(errand, culprit - errand->first), &outcome.error, error)
            : st_tuner_tell(self->tuner, team, &outcome, now_seconds, error);
    st_pool_release(&pool);
    st_errand_release(errand);
    return status;
}

/* Offers work to the idle teams, the longest idle first. */
static st_status hand_out(st_coordinator *self, double now_seconds, st_error *error) {
    int32_t still_idle = 0;
    for (int32_t i = 0; i < self->idle.count; i++) {
        int team = self->idle.items[i];
        const st_task *task = st_tuner_ask(self->tuner, team, now_seconds);
        if (task)
            ST_TRY(send_task(self, team, task, error));
        else
            self->idle.items[still_idle++] = team;
    }
    self->idle.count = still_idle;
    return ST_OK;
}

static int team_count(const st_coordinator *self) {
    return self->transport->size / self->transport->team_size;
}

static st_status start(st_coordinator *self, double now_seconds, st_error *error) {
    bool ok = (self->errands = ST_NEW(&self->pool, st_errand, team_count(self))) != NULL;
    for (int team = 0; ok && team < team_count(self); team++)
        ok = ST_PUSH(&self->pool, &self->idle, team);
    return ok ? hand_out(self, now_seconds, error) : ST_OUT_OF_MEMORY(error);
}

/* A task for all ranks is team 0's. */
static int team_of(const st_coordinator *self, int rank) {
    return rank < self->errands[0].count ? 0 : rank / self->transport->team_size;
}

st_status st_coordinator_step(st_coordinator *self, double now_seconds, bool *stirred,
                              st_error *error) {
    *stirred = true;
    if (!self->errands)
        return start(self, now_seconds, error);
    int rank;
    json_t *report;
    ST_TRY(st_receive_report(self->transport, &rank, &report, error));
    if (report) {
        int team = team_of(self, rank);
        ST_TRY(st_errand_note(self->transport, &self->errands[team], rank, report, error));
        if (self->errands[team].missing > 0)
            return ST_OK;
        ST_TRY(tell(self, team, now_seconds, error));
        if (!ST_PUSH(&self->pool, &self->idle, team))
            return ST_OUT_OF_MEMORY(error);
    }
    bool moved_on;
    ST_TRY(st_tuner_tick(self->tuner, now_seconds, &moved_on, error));
    *stirred = report || moved_on;
    return *stirred ? hand_out(self, now_seconds, error) : ST_OK;
}

void st_coordinator_release(st_coordinator *self) {
    for (int team = 0; self->errands && team < team_count(self); team++)
        st_errand_release(&self->errands[team]);
    st_notices_release(&self->notices);
    st_pool_release(&self->pool);
}
