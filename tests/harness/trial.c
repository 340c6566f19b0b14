/* Whole trials through the protocol, served on the reference device, with and without a fault. */
#include "core/random.h"
#include "core/text/json.h"
#include "harness/judge/check.h"
#include "harness/judge/verdict.h"
#include "harness/protocol/failure.h"
#include "harness/protocol/protocol.h"
#include "harness/protocol/replies.h"
#include "harness/runner/serve.h"
#include "kernels/devices.h"
#include "tests/support/reference_device.h"
#include "tests/support/rounds.h"
#include "tests/support/test.h"

#include <math.h>
#include <pthread.h>
#include <sys/socket.h>

/* The reference device, spoiling one parameter's gradient in programs that recompute. */
static struct {
    float factor;   /* 0 for no fault */
    double step_ms; /* if above 0, what every step is said to take */
    int steps;
    bool is_like_a_gpu;
    const st_device_functions *honest;
    st_device_functions functions;
    const st_program *program;
    char victim[128];
} fault;

static bool recomputes(const st_program *program) {
    for (int32_t i = 0; i < program->instructions.count; i++)
        if (program->instructions.items[i].node_run_count &&
            program->instructions.items[i].node_runs[0].recomputed)
            return true;
    return false;
}

static st_status load_and_remember(st_device *device, const st_program *program, st_error *error) {
    fault.program = program;
    return fault.honest->load(device, program, error);
}

static const st_binding *last_matrix_gradient(const st_program *program) {
    int32_t i = program->gradients.count - 1;
    while (program->gradients.items[i].tensor->shape.rank != 2)
        i--;
    return &program->gradients.items[i];
}

static st_status run_and_spoil(st_device *device, int32_t first, int32_t end, st_error *error) {
    const st_binding *victim = last_matrix_gradient(fault.program);
    if (fault.factor == 0 || !recomputes(fault.program) || victim->ready <= first ||
        victim->ready > end)
        return fault.honest->run(device, first, end, error);
    snprintf(fault.victim, sizeof fault.victim, "\"%s\"", victim->tensor->name);
    ST_TRY(fault.honest->run(device, first, victim->ready, error));
    for (int64_t i = 0; i < st_elements(victim->tensor); i++) {
        float value = 0;
        int64_t offset = victim->offset + i * (int64_t)sizeof value;
        ST_TRY(fault.honest->read(device, offset, &value, sizeof value, error));
        value *= fault.factor;
        ST_TRY(fault.honest->write(device, offset, &value, sizeof value, error));
    }
    return fault.honest->run(device, victim->ready, end, error);
}

static st_status finish_and_count(st_device *device, st_step_time *time, st_error *error) {
    ST_TRY(fault.honest->finish(device, time, error));
    if (fault.step_ms > 0)
        *time = (st_step_time){.phase_ms = {fault.step_ms}};
    fault.steps++;
    return ST_OK;
}

static st_status rehearse_nothing(st_device *device, int32_t first, int32_t end, st_error *error) {
    (void)device, (void)first, (void)end, (void)error;
    return ST_OK;
}

static st_status create_device(const char *kind, const st_device_options *options,
                               st_device **device, st_error *error) {
    if (strcmp(kind, "cpu") == 0)
        return st_device_create(kind, options, device, error);
    *device = test_reference_device_create();
    fault.honest = (*device)->functions;
    fault.functions = *fault.honest;
    fault.functions.load = load_and_remember;
    fault.functions.run = run_and_spoil;
    fault.functions.finish = finish_and_count;
    fault.functions.rehearse = fault.is_like_a_gpu ? rehearse_nothing : NULL;
    (*device)->functions = &fault.functions;
    return ST_OK;
}

/* A runner on a thread, where the sanitizers see it end. */
typedef struct {
    int sockets[2];
    pthread_t thread;
    FILE *replies;
    json_t *kept; /* every reply so far */
} bench;

static void *serve(void *socket) {
    st_error error;
    ASSERT_OK(st_serve(*(int *)socket, create_device, &error));
    return NULL;
}

/* Takes the request. The reply is as the runner sent it. */
static json_t *call_raw(bench *runner, json_t *request) {
    ck_assert_int_eq(json_dumpfd(request, runner->sockets[0], 0), 0);
    ck_assert_int_eq(send(runner->sockets[0], "\n", 1, 0), 1);
    json_decref(request);
    json_t *reply = NULL;
    do {
        reply = json_loadf(runner->replies, JSON_DISABLE_EOF_CHECK, NULL);
        ck_assert_int_eq(json_array_append_new(runner->kept, reply), 0);
    } while (json_object_get(reply, "event"));
    return reply;
}

static json_t *call(bench *runner, json_t *request) {
    st_error error;
    json_t *reply = call_raw(runner, json_incref(request));
    ASSERT_OK(st_reply_complete(request, reply, &error));
    json_decref(request);
    return reply;
}

static json_t *open_request(void) {
    return json_pack("{ss si ss}", "request", "open", "version", ST_PROTOCOL_VERSION, "model",
                     "gpt:layers=2,width=8,heads=2,seq=4,batch=2,vocab=16");
}

static void start(bench *runner) {
    *runner = (bench){.kept = json_array()};
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, runner->sockets), 0);
    ck_assert_int_eq(pthread_create(&runner->thread, NULL, serve, &runner->sockets[1]), 0);
    runner->replies = fdopen(runner->sockets[0], "r");
    ck_assert_int_eq(st_json_integer_at(call(runner, open_request()), "batch"), 2);
}

static void stop(bench *runner) {
    shutdown(runner->sockets[0], SHUT_WR);
    pthread_join(runner->thread, NULL);
    fclose(runner->replies);
    json_decref(runner->kept);
}

static json_t *make_check(bench *runner) {
    st_error error;
    st_plan_choice plainest = {st_candidate_plainest(), .budget_bytes = ST_NO_BUDGET};
    const json_t *runs[ST_REFERENCE_RUNS];
    for (int run = 0; run < ST_REFERENCE_RUNS; run++) {
        runs[run] =
            json_object_get(call(runner, st_request("reference", &plainest,
                                                    json_pack("{si}", "perturbation", run))),
                            "fingerprint");
        ck_assert(run == 0 || !json_equal(runs[run], runs[run - 1]));
    }
    json_t *check = NULL;
    ASSERT_OK(st_check_create(runs, ST_REFERENCE_RUNS, 0, 0, &check, &error));
    json_array_append_new(runner->kept, check);
    return check;
}

typedef struct {
    st_plan_choice plan;
    int warmup, steps;
    double cutoff_ms;
    const json_t *check;
} trial_request;

static trial_request trial_of(const char *setting, int warmup, int steps) {
    st_error error;
    st_space space = {0};
    ASSERT_OK(st_space_set(&space, setting, &error));
    return (trial_request){
        {st_space_at(&space, 0), .budget_bytes = ST_NO_BUDGET}, warmup, .steps = steps};
}

static json_t *to_json(trial_request trial) {
    return st_request("trial", &trial.plan,
                      json_pack("{si si sf so*}", "warmup", trial.warmup, "steps", trial.steps,
                                "cutoff_ms", trial.cutoff_ms, "check",
                                trial.check ? json_true() : NULL));
}

/* The reply, once the rank has judged it. */
typedef struct {
    st_verdict verdict;
    const char *message;
    double gradient_error, gradient_tolerance;
    int64_t measured_peak_bytes, time_count, loss_count;
    const json_t *times, *losses;
} trial_reply;

static trial_reply run_trial(bench *runner, trial_request request) {
    st_error error;
    json_t *reply = call(runner, to_json(request));
    ASSERT_OK(st_reply_status(reply, &error));
    ASSERT_OK(st_judge(&(st_standards){.check = request.check, request.plan.budget_bytes, true},
                       reply, &error));
    const json_t *times = json_object_get(reply, "phase_ms"),
                 *losses = json_object_get(reply, "losses");
    return (trial_reply){st_reply_verdict(reply),
                         st_json_text_at(reply, "message"),
                         st_json_number_at(reply, "gradient_error"),
                         st_json_number_at(reply, "gradient_tolerance"),
                         st_json_integer_at(reply, "measured_peak_bytes"),
                         (int64_t)json_array_size(times),
                         (int64_t)json_array_size(losses),
                         times,
                         losses};
}

static int64_t planned_peak(bench *runner, const st_plan_choice *plan) {
    return st_json_integer_at(
        json_object_get(call(runner, st_request("plan", plan, json_object())), "summary"),
        "planned_peak_bytes");
}

TEST(every_correct_plan_passes_the_check) {
    bench runner;
    start(&runner);
    trial_request request = trial_of("checkpoint=none", 2, 3);
    request.check = make_check(&runner);
    const st_space everything = {0};
    for (int64_t i = 0; i < st_space_size(&everything); i++) {
        if (!test_takes_round(st_random_bits(0, i)))
            continue;
        request.plan.candidate = st_space_at(&everything, i);
        trial_reply trial = run_trial(&runner, request);
        ck_assert_msg(trial.verdict == ST_VERDICT_OK, "%s", trial.message);
        ck_assert_double_le(trial.gradient_error, trial.gradient_tolerance);
        ck_assert_double_lt(trial.gradient_tolerance, 1e-3);
        ck_assert_int_eq(trial.time_count, 3);
        ck_assert_int_eq(trial.loss_count, 5);
        ck_assert_double_gt(
            st_step_time_from_json(json_array_get(trial.times, 2)).phase_ms[ST_BACKWARD], 0);
    }
    stop(&runner);
}

static const float fault_factors[] = {1.01F, -1, NAN};

TEST_EACH(a_planted_gradient_fault_is_caught_and_named, ST_COUNT(fault_factors)) {
    fault.factor = fault_factors[iteration];
    bench runner;
    start(&runner);
    trial_request request = trial_of("checkpoint=block", 2, 3);
    request.check = make_check(&runner);
    trial_reply trial = run_trial(&runner, request);
    ck_assert_int_eq(trial.verdict, ST_VERDICT_WRONG);
    ck_assert_msg(*fault.victim && strstr(trial.message, fault.victim), "%s", trial.message);
    ck_assert(trial.gradient_error > trial.gradient_tolerance);

    request.plan = trial_of("checkpoint=none", 0, 0).plan;
    ck_assert_int_eq(run_trial(&runner, request).verdict, ST_VERDICT_OK);
    stop(&runner);
}

TEST_EACH(neither_the_check_nor_the_warm_up_changes_the_losses, 3) {
    bench runner;
    start(&runner);
    trial_reply plain = run_trial(&runner, trial_of("checkpoint=none", 0, 4));
    ck_assert(isnan(plain.gradient_error));
    trial_request request = trial_of("checkpoint=none", iteration, 4 - iteration);
    request.check = make_check(&runner);
    trial_reply checked = run_trial(&runner, request);
    ck_assert_int_eq(checked.time_count, 4 - iteration);
    ck_assert_int_eq(checked.loss_count, 4);
    ck_assert(json_equal(checked.losses, plain.losses));
    stop(&runner);
}

TEST_EACH(the_checked_step_is_not_timed_however_slow_it_is, 2) {
    bool slow = iteration;
    bench runner;
    start(&runner);
    trial_request request = trial_of("checkpoint=none", 0, 2);
    request.check = make_check(&runner);
    fault.step_ms = slow ? 2000 : 20;
    fault.steps = 0;
    trial_reply trial = run_trial(&runner, request);
    fault.step_ms = 0;
    ck_assert_double_le(trial.gradient_error, trial.gradient_tolerance);
    ck_assert_int_eq(trial.time_count, 2);
    ck_assert_int_eq(trial.loss_count, 2);
    ck_assert_int_eq(fault.steps, 3);
    stop(&runner);
}

TEST(a_gpu_settles_between_the_checked_step_and_the_timed_ones) {
    enum { CHECKED = 1, SETTLING = 1, TIMED = 2 };
    bench runner;
    fault.is_like_a_gpu = true;
    start(&runner);
    trial_request request = trial_of("checkpoint=none", 0, TIMED);
    request.check = make_check(&runner);
    fault.step_ms = 2000;
    fault.steps = 0;
    ck_assert_int_eq(run_trial(&runner, request).loss_count, TIMED);
    ck_assert_int_eq(fault.steps, CHECKED + SETTLING + TIMED);
    stop(&runner);
}

TEST(a_plan_one_byte_over_the_budget_is_never_loaded) {
    bench runner;
    start(&runner);
    trial_request request = trial_of("checkpoint=none", 0, 1);
    request.plan.budget_bytes = planned_peak(&runner, &request.plan);
    ck_assert_int_eq(run_trial(&runner, request).verdict, ST_VERDICT_OK);
    fault.program = NULL;
    request.plan.budget_bytes--;
    trial_reply trial = run_trial(&runner, request);
    ck_assert_int_eq(trial.verdict, ST_VERDICT_OVER_BUDGET);
    ck_assert_ptr_null(fault.program);
    ck_assert_int_eq(trial.loss_count, 0);
    stop(&runner);
}

TEST(a_bad_request_is_answered_and_the_runner_goes_on) {
    st_error error;
    bench runner;
    start(&runner);
    ASSERT_FAILS(st_reply_status(call(&runner, json_array()), &error), ST_RULED_OUT,
                 "does not know");
    json_t *request = open_request();
    json_object_set_new(request, "version", json_integer(99));
    ASSERT_FAILS(st_reply_status(call(&runner, request), &error), ST_FAILED, "protocol 1");
    trial_request trial = trial_of("checkpoint=none", 0, 1);
    ASSERT_FAILS(st_reply_status(call(&runner, to_json(trial)), &error), ST_FAILED,
                 "before \"open\"");
    ASSERT_OK(st_reply_status(call(&runner, open_request()), &error));
    ck_assert_int_eq(run_trial(&runner, trial).time_count, 1);
    stop(&runner);
}

static const struct {
    const char *key, *value;
} lies[] = {
    {"verdict", "\"great\""},
    {"phase_ms", "[[1, -2, 3]]"},
    {"phase_ms", "[[1, 2]]"},
    {"phase_ms", "[]"},
    {"losses", "[\"low\"]"},
    {"plan", "{\"summary\": {}}"},
    {"phase_ms", "[[1, 2, 3], [1, 2, 3]]"},
    {"measured_peak_bytes", "-5"},
    {"error", "{\"status\": 0}"},
};

TEST_EACH(a_reply_that_cannot_be_true_is_refused, ST_COUNT(lies)) {
    st_error error;
    bench runner;
    start(&runner);
    json_t *request = to_json(trial_of("checkpoint=none", 0, 1));
    json_t *reply = call_raw(&runner, json_incref(request));
    json_object_set_new(reply, lies[iteration].key,
                        json_loads(lies[iteration].value, JSON_DECODE_ANY, NULL));
    ASSERT_OK(st_reply_complete(request, reply, &error));
    ASSERT_FAILS(st_reply_status(reply, &error), ST_CRASHED, "the runner's reply to \"trial\"");
    json_decref(request);
    stop(&runner);
}

TEST(after_fifty_trials_cut_short_a_tight_plan_still_fits) {
    bench runner;
    start(&runner);
    st_error error;
    json_t *open = st_json_merge(open_request(), json_pack("{ss ss si}", "model", "mlp:batch=256",
                                                           "device", "cpu", "threads", 1));
    ASSERT_OK(st_reply_status(call(&runner, open), &error));
    trial_request tight = trial_of("checkpoint=none", 0, 2);
    __attribute__((unused)) trial_reply first = run_trial(&runner, tight);
    for (int i = 0; i < 50; i++) {
        trial_request cut = trial_of(i % 2 ? "checkpoint=sqrt" : "mem_opt=heuristics", 0, 9);
        cut.cutoff_ms = 1e-9;
        ck_assert_int_eq(run_trial(&runner, cut).time_count, 1);
    }
    tight.plan.budget_bytes = planned_peak(&runner, &tight.plan) * 100 / 95;
    trial_reply last = run_trial(&runner, tight);
    ck_assert_msg(last.verdict == ST_VERDICT_OK, "%s", last.message);
#ifndef __SANITIZE_ADDRESS__ /* which holds on to freed memory */
    ck_assert_int_le(last.measured_peak_bytes, first.measured_peak_bytes + (4 << 20));
#endif
    stop(&runner);
}
