/* Stands in for the coordinator and the workers. */
#include "tests/harness/made_up.h"

#include "core/text/json.h"
#include "harness/cli/arguments.h"
#include "harness/judge/verdict.h"
#include "harness/protocol/failure.h"
#include "harness/protocol/replies.h"
#include "harness/protocol/requests.h"
#include "tests/support/test.h"

#include <math.h>

enum { MAX_RANKS = 8 };

st_workloads test_workloads(const char *command_line) {
    st_pool pool = {0};
    st_error error;
    ST_LIST(char *) words = {0};
    for (char *rest = st_pool_format(&pool, "steptune %s", command_line); rest;)
        ck_assert(ST_PUSH(&pool, &words, strsep(&rest, " ")));
    const st_command *command;
    st_settings settings;
    st_workloads workloads;
    ASSERT_OK(st_parse_arguments(&pool, words.count, words.items, &command, &settings, &error));
    ASSERT_OK(st_workloads_read(&settings, &workloads, &error));
    st_pool_adopt(&workloads.pool, &pool);
    return workloads;
}

json_t *test_fingerprint(double seed) {
    return json_pack("{s[fffffffff]}", "weight", 1 + seed, 1 + seed, 0., 0., 0., 0., 0., 0., 0.);
}

static st_status collect(void *context, const st_trial_record *record, bool ran, st_error *error) {
    (void)ran;
    return st_results_add_trial(&((test_world *)context)->results, record, error);
}

static st_status collect_baseline(void *context, const st_baseline_row *row, st_error *error) {
    return st_results_add_baseline(&((test_world *)context)->results, row, error);
}

static st_status perform(test_world *world, st_tuner *tuner, int rank, st_task *task) {
    st_error error;
    st_plan_choice choice = {0};
    if (task->request)
        ASSERT_OK(st_request_read(task->request, &choice, &error));
    else
        task->request = json_pack("{ss}", "request", "open");
    if (task->check)
        json_object_set_new(task->request, "check", json_true());
    const char *kind = st_json_text_at(task->request, "request");
    json_t *reply = world->answer(world, rank, task, kind, &choice.candidate);
    st_task_outcome outcome = {.replies = json_pack("[o]", reply)};
    ASSERT_OK(st_reply_complete(task->request, reply, &error));
    if (st_reply_status(reply, &outcome.failure) == ST_OK)
        ASSERT_OK(st_judge(&(st_standards){.check = task->check, task->budget_bytes, false}, reply,
                           &error));
    st_status status = st_tuner_tell(tuner, rank, &outcome, world->seconds, &world->error);
    json_decref((json_t *)outcome.replies);
    return status;
}

static st_status run_round(test_world *world, st_tuner *tuner) {
    st_error error;
    st_task tasks[MAX_RANKS] = {0};
    bool busy[MAX_RANKS], any = false, moved_on = false;
    for (int rank = 0; rank < world->ranks; rank++) {
        ASSERT_OK(st_tuner_ask(tuner, rank, world->seconds, &tasks[rank], &busy[rank], &error));
        any |= busy[rank];
    }
    st_tuner_progress progress = st_tuner_get_progress(tuner, world->seconds);
    if (progress.done == 1)
        world->promised_end = world->seconds + progress.seconds_left;
    world->seconds += any && !world->keeps_time;
    st_status status = ST_OK;
    double began = world->seconds, ended = began;
    for (int rank = world->ranks - 1; rank >= 0; rank--) {
        world->seconds = began;
        if (busy[rank] && status == ST_OK)
            status = perform(world, tuner, rank, &tasks[rank]);
        json_decref(tasks[rank].request);
        ended = fmax(ended, world->seconds);
    }
    world->seconds = ended;
    ST_TRY(status);
    ST_TRY(st_tuner_tick(tuner, world->seconds, &moved_on, &world->error));
    ck_assert_msg(any || moved_on, "the tuner is stuck");
    return ST_OK;
}

st_status test_tune(test_world *world, const st_workloads *workloads) {
    st_error error;
    int sharers[MAX_RANKS];
    for (int rank = 0; rank < MAX_RANKS; rank++)
        sharers[rank] = world->ranks;
    st_tuner_options options = {
        workloads,
        world->ranks,
        1,
        sharers,
        .checks = true,
        .listener = {world, .record = collect, .compared = collect_baseline},
        .earlier = world->earlier};
    st_tuner *tuner;
    ASSERT_OK(st_tuner_create(&options, &tuner, &error));
    st_status status = ST_OK;
    world->seconds = world->results.baselines.count = 0;
    while (status == ST_OK && !st_tuner_finished(tuner))
        status = run_round(world, tuner);
    world->miss = *st_tuner_miss(tuner);
    world->results.complete = true;
    world->results.cut_short = st_tuner_was_cut_short(tuner);
    st_tuner_destroy(tuner);
    st_results_judge(&world->results);
    ck_assert(st_results_index(&world->results));
    return status;
}
