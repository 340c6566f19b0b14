/* A transport whose far ends are made-up runners. */
#include "tests/harness/simulated_ranks.h"

#include "harness/protocol/requests.h"
#include "harness/ranks/coordinator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    double due;
    int rank;
    json_t *report;
} pending;

/* Each queue's tasks take equally long, so its reports fall due in order. */
typedef struct {
    pending *items;
    int64_t added, taken;
} queue;

typedef struct {
    st_transport base;
    queue quick, trials;
    double now, first_trial, busy_seconds;
    uint64_t programs;
    st_recorder *recorder;
    int64_t recorded;
} cluster;

static void require(st_status status, const st_error *error) {
    if (status == ST_OK)
        return;
    fprintf(stderr, "the simulation failed: %s\n", error->message);
    abort();
}

static json_t *pretend(cluster *self, const char *kind) {
    json_t *empty = kind ? json_object() : json_array(), *reply;
    st_plan_reply plan = {
        st_candidate_default(), {.planned_peak_bytes = 1}, ++self->programs, .file = empty};
    st_step_time time = {.phase_ms = {300, 600 + (double)(self->programs % 97), 100}};
    if (!kind)
        reply = st_reply_open(&(st_open_reply){"cpu", "simulated", "", "", 1, INT64_C(1) << 40,
                                               "model", 8, false, 0, .warnings = empty});
    else if (strcmp(kind, "trial") == 0)
        reply = st_reply_trial(
            &(st_trial_reply){ST_VERDICT_OK, "", plan, NAN, NAN, 1, &time, 1, &(double){1}, 1});
    else if (strcmp(kind, "probe") == 0)
        reply = st_reply_error(&(st_error){ST_FAILED, "not simulated"});
    else
        reply = st_reply_plan(&plan);
    json_decref(empty);
    return json_pack("{si so ss}", "state", ST_RUNNER_REPLIED, "reply", reply, "message", "");
}

static st_status take_order(st_transport *transport, int rank, st_channel channel, json_t *order,
                            st_error *error) {
    (void)channel, (void)error;
    cluster *self = (cluster *)transport;
    const char *kind =
        json_string_value(json_object_get(json_object_get(order, "request"), "request"));
    bool is_trial = kind && strcmp(kind, "trial") == 0;
    queue *line = is_trial ? &self->trials : &self->quick;
    line->items[line->added++ % transport->size] =
        (pending){self->now + (is_trial ? 1 : 1e-3), rank, pretend(self, kind)};
    if (is_trial && self->busy_seconds++ == 0)
        self->first_trial = self->now;
    return ST_OK;
}

static st_status give_report(st_transport *transport, st_channel channel, int *rank,
                             json_t **report, st_error *error) {
    (void)channel;
    cluster *self = (cluster *)transport;
    queue *line = self->quick.taken < self->quick.added ? &self->quick : &self->trials;
    if (line->taken == line->added)
        return ST_FAIL(error, ST_FAILED, "every rank is idle");
    pending next = line->items[line->taken++ % transport->size];
    self->now = fmax(self->now, next.due) + TEST_MESSAGE_SECONDS;
    *rank = next.rank;
    *report = next.report;
    return ST_OK;
}

static st_status combine(json_t *const references[ST_REFERENCE_RUNS], double least_tolerance,
                         json_t **check, st_error *error) {
    (void)least_tolerance;
    (void)references, (void)error;
    *check = json_object();
    return ST_OK;
}

static st_status hear_survey(void *context, st_survey *survey, bool *enough, st_error *error) {
    (void)survey, (void)enough;
    const cluster *self = context;
    return self->recorder
               ? st_results_set_run(st_recorder_results(self->recorder), &(st_run_row){0}, error)
               : ST_OK;
}

static st_status hear_trial(void *context, const st_trial_record *record, bool ran,
                            st_error *error) {
    cluster *self = context;
    self->recorded += ran && record->row.status == ST_STATUS_OK;
    return self->recorder ? st_recorder_add(self->recorder, record, ran, error) : ST_OK;
}

static st_status hear_flow(void *context, const char *workload, const st_flow *flow,
                           const char *failure, st_error *error) {
    (void)context, (void)workload, (void)flow, (void)failure, (void)error;
    return ST_OK;
}

/* The trials are 20 candidates at as many budgets as it takes. */
static st_tuned_workload make_workload(st_pool *pool, int trials) {
    st_error error;
    st_space *space = ST_NEW(pool, st_space, 1);
    static const char *const settings[] = {
        "checkpoint=none,block", "mem_opt=0,1,2,3,4",       "operator_fusion=true,false",
        "constant_folding=true", "graph_optimization=true", "optimizer_in_backward=false"};
    for (int i = 0; i < ST_COUNT(settings); i++)
        require(st_space_set(space, settings[i], &error), &error);
    int count = (int)((trials + st_space_size(space) - 1) / st_space_size(space));
    st_budget *budgets = ST_NEW(pool, st_budget, count);
    for (int i = 0; i < count; i++)
        budgets[i] = (st_budget){ST_BUDGET_BYTES, 1000 + i, 0};
    return (st_tuned_workload){0, 1, budgets, count, space};
}

test_simulation test_simulate(int ranks, int trials, st_recorder *recorder) {
    static const st_transport_functions functions = {.send = take_order, .receive = give_report};
    st_error error;
    st_pool pool = {0};
    cluster self = {{&functions, 0, ranks, 1, .places = ST_NEW(&pool, st_place, ranks)},
                    {.items = ST_NEW(&pool, pending, ranks)},
                    {.items = ST_NEW(&pool, pending, ranks)},
                    .recorder = recorder};
    int *sharers = ST_NEW(&pool, int, ranks);
    for (int rank = 0; rank < ranks; rank++)
        sharers[rank] = 1;
    st_tuned_workload workload = make_workload(&pool, trials);
    st_tuner_options options = {
        ranks,
        1,
        sharers,
        &workload,
        1,
        ST_SEARCH_EXHAUSTIVE,
        .steps = 1,
        .max_loss_increase = NAN,
        .combine = combine,
        .listener = {&self, NULL, hear_survey, hear_trial, hear_flow, NULL}};
    json_t *open = json_object();
    st_coordinator coordinator = {&self.base, .opens = &open};
    require(st_tuner_create(&options, &coordinator.tuner, &error), &error);
    while (!st_tuner_finished(coordinator.tuner)) {
        require(st_coordinator_step(&coordinator, self.now, &(bool){0}, &error), &error);
        if (recorder)
            require(st_recorder_refresh(recorder, &error), &error);
    }
    st_coordinator_release(&coordinator);
    st_tuner_destroy(coordinator.tuner);
    json_decref(open);
    st_pool_release(&pool);
    return (test_simulation){self.recorded,
                             self.busy_seconds / ranks / (self.now - self.first_trial)};
}
