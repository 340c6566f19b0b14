/* A transport whose far ends are made-up runners. */
#include "tests/harness/simulated_ranks.h"

#include "core/text/json.h"
#include "harness/protocol/replies.h"
#include "harness/ranks/coordinator.h"
#include "harness/runner/answers.h"
#include "harness/settings/values.h"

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
    json_int_t programs;
    json_t *replies; /* a complete one to each kind of request */
    st_recorder *recorder;
    int64_t recorded;
} cluster;

static void require(st_status status, const st_error *error) {
    if (status == ST_OK)
        return;
    fprintf(stderr, "the simulation failed: %s\n", error->message);
    abort();
}

/* Completing a reply is its own rank's work, and so must not count as rank 0's. */
static json_t *prepare_replies(void) {
    json_t *replies =
        json_pack("{so s{s{si} s{}} s{s{s[iiiiiiiii]}} s{ss} s{s[[iii]] s[i] si}}", "open",
                  st_json_put(st_own_capabilities(), "free_bytes", json_integer(INT64_C(1) << 40)),
                  "plan", "summary", "planned_peak_bytes", 1, "file", "reference", "fingerprint",
                  "weight", 1, 1, 0, 0, 0, 0, 0, 0, 0, "probe", "declined", "not simulated",
                  "trial", "phase_ms", 300, 600, 100, "losses", 1, "measured_peak_bytes", 1);
    const char *kind;
    json_t *reply;
    json_object_foreach (replies, kind, reply) {
        st_error error;
        json_t *request = json_pack("{ss s{} si}", "request", kind, "candidate", "steps", 1);
        require(st_reply_complete(request, reply, &error), &error);
        json_decref(request);
    }
    return replies;
}

static json_t *pretend(cluster *self, const char *kind) {
    json_t *reply = json_deep_copy(json_object_get(self->replies, kind ? kind : "open"));
    json_integer_set(json_object_get(reply, "program"), ++self->programs);
    json_integer_set(json_array_get(json_array_get(json_object_get(reply, "phase_ms"), 0), 1),
                     600 + self->programs % 97);
    return json_pack("{so}", "reply", reply);
}

static st_status take_task(st_transport *transport, int rank, st_channel channel, json_t *task,
                           st_error *error) {
    (void)channel, (void)error;
    cluster *self = (cluster *)transport;
    const char *kind =
        json_string_value(json_object_get(json_object_get(task, "request"), "request"));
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

static void set(st_settings *settings, const char *key, const char *value) {
    st_error error;
    ST_EACH_SETTING (row) {
        if (row->key && strcmp(row->key, key) == 0)
            require(st_settings_apply(settings, (st_given){row, value, NULL}, &error), &error);
    }
}

/* The trials are 20 candidates at as many budgets as it takes. */
static void make_workloads(st_pool *pool, int trials, st_workloads *workloads) {
    static const char *const knobs[] = {
        "checkpoint=none,block", "mem_opt=0,1,2,3,4",       "operator_fusion=true,false",
        "constant_folding=true", "graph_optimization=true", "optimizer_in_backward=false"};
    st_error error;
    st_settings settings;
    require(st_settings_begin(pool, ST_FOR_TUNE, &settings, &error), &error);
    set(&settings, "search", "exhaustive");
    set(&settings, "steps", "1");
    for (int i = 0; i < ST_COUNT(knobs); i++)
        set(&settings, "knobs", knobs[i]);
    for (int i = 0; i * st_space_size(&settings.listed) < trials; i++)
        set(&settings, "budgets", st_pool_format(pool, "%d", 1000 + i));
    require(st_workloads_read(&settings, workloads, &error), &error);
}

test_simulation test_simulate(int ranks, int trials, st_recorder *recorder) {
    static const st_transport_functions functions = {.send = take_task, .receive = give_report};
    st_error error;
    st_pool pool = {0};
    cluster self = {{&functions, 0, ranks, 1, .places = ST_NEW(&pool, st_place, ranks)},
                    {.items = ST_NEW(&pool, pending, ranks)},
                    {.items = ST_NEW(&pool, pending, ranks)},
                    .replies = prepare_replies(),
                    .recorder = recorder};
    int *sharers = ST_NEW(&pool, int, ranks);
    for (int rank = 0; rank < ranks; rank++)
        sharers[rank] = 1;
    st_workloads workloads;
    make_workloads(&pool, trials, &workloads);
    st_tuner_options options = {&workloads,
                                ranks,
                                1,
                                sharers,
                                .checks = true,
                                .listener = {&self, .surveyed = hear_survey, .record = hear_trial}};
    json_t *opens = json_pack("[{}]");
    st_coordinator coordinator = {&self.base, .opens = opens};
    require(st_tuner_create(&options, &coordinator.tuner, &error), &error);
    while (!st_tuner_finished(coordinator.tuner)) {
        require(st_coordinator_step(&coordinator, self.now, &(bool){0}, &error), &error);
        if (recorder)
            require(st_recorder_refresh(recorder, &error), &error);
    }
    st_coordinator_release(&coordinator);
    st_tuner_destroy(coordinator.tuner);
    json_decref(opens);
    json_decref(self.replies);
    st_pool_release(&workloads.pool);
    st_pool_release(&pool);
    return (test_simulation){self.recorded,
                             self.busy_seconds / ranks / (self.now - self.first_trial)};
}
