/* Supervision, with shell scripts as runners that crash, hang and babble. */
#include "harness/ranks/supervisor.h"
#include "core/base/pool.h"
#include "tests/support/test.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SCRIPT(text) ((const char *const[]){"sh", "-c", "exec <&3 >&3; " text, NULL})

/* How a request ended. */
typedef struct {
    st_error error;
    json_t *reply;
} ending;

static st_supervisor start(const char *const *command, double silence_seconds) {
    st_error error;
    st_supervisor runner = {0};
    ASSERT_OK(st_supervisor_start(
        &runner, command, silence_seconds > 0 ? silence_seconds : ST_SILENCE_SECONDS, &error));
    return runner;
}

static ending await(st_supervisor *runner, double seconds) {
    ending end = {0};
    st_supervisor_poll(runner, seconds, &end.reply, &end.error);
    return end;
}

/* Takes the request. */
static ending call(st_supervisor *runner, json_t *request, double timeout_seconds) {
    st_error error;
    ASSERT_OK(st_supervisor_send(runner, request, timeout_seconds, &error));
    json_decref(request);
    return await(runner, INFINITY);
}

static ending ask(st_supervisor *runner, double timeout_seconds) {
    return call(runner, json_pack("{si}", "question", 1), timeout_seconds);
}

static bool is_busy(ending end) {
    return end.error.status == ST_OK && !end.reply;
}

static json_int_t ask_for_number(st_supervisor *runner) {
    ending end = ask(runner, 0);
    json_t *number = json_object_get(end.reply, "n");
    ck_assert_msg(json_is_integer(number), "%s", end.error.message);
    json_int_t value = json_integer_value(number);
    json_decref(end.reply);
    return value;
}

static void expect_failure(const st_supervisor *runner, ending end, st_status status,
                           const char *words) {
    st_error error = end.error;
    ASSERT_FAILS(error.status, status, words);
    ck_assert_int_eq(runner->child.id, 0);
    ck_assert(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD); /* it was reaped */
}

static const struct {
    const char *const *command;
    const char *words;
} crashes[] = {
    {SCRIPT("read line; kill -SEGV $$"), "killed by signal 11"},
    {SCRIPT("read line; exit 7"), "exited with status 7"},
    {SCRIPT("exit 0"), "exited with status 0"},
    {SCRIPT("read line; printf '{\"n\":'; exit 1"), "exited with status 1"},
    {SCRIPT("read line; sleep 100 & exit 4"), "exited with status 4"},
    {SCRIPT("read line; exec 0<&- 1>&- 3>&-; sleep 100"), "closed its socket"},
    {SCRIPT("read line; echo hello; sleep 100"), "not a JSON object"},
    {SCRIPT("read line; echo '[1]'; sleep 100"), "not a JSON object"},
    {SCRIPT("read line; printf '{}\\n{}\\n'; sleep 100"), "out of turn"},
    {(const char *const[]){"/no/such/runner", NULL}, "could not be started"},
};

TEST_EACH(a_crash_is_told_in_words, ST_COUNT(crashes)) {
    st_supervisor runner = start(crashes[iteration].command, 0);
    expect_failure(&runner, ask(&runner, 0), ST_CRASHED, crashes[iteration].words);
    st_supervisor_stop(&runner);
}

TEST(a_runner_works_again_after_a_restart) {
    st_error error;
    const char *const *command = SCRIPT("read line; echo '{\"n\":5}'; read line; kill -ABRT $$");
    st_supervisor runner = start(command, 0);
    for (int life = 0; life < 3; life++) {
        ck_assert_int_eq(ask_for_number(&runner), 5);
        expect_failure(&runner, ask(&runner, 0), ST_CRASHED, "signal 6");
        ASSERT_OK(st_supervisor_start(&runner, command, ST_SILENCE_SECONDS, &error));
    }
    st_supervisor_stop(&runner);
}

/* Another rank may take minutes to load its plan, and has a limit of its own. */
TEST(waiting_for_the_group_is_no_silence) {
    st_supervisor runner = start(SCRIPT("read line; printf %016d 0 >&4; sleep 100"), 1);
    st_relay_call call;
    ck_assert(is_busy(ask(&runner, 0)));
    ck_assert(st_supervisor_take_call(&runner, &call));
    ck_assert(is_busy(await(&runner, 1.2)));
    st_supervisor_answer_call(&runner, true);
    expect_failure(&runner, await(&runner, INFINITY), ST_TIMED_OUT, "no sign of life");
    st_supervisor_stop(&runner);
}

TEST(silence_is_a_hang_and_is_awaited_without_spinning) {
    const char *const *command = SCRIPT("read line; kill -STOP $$");
    st_supervisor runner = start(command, 0.4);
    clock_t before = clock();
    expect_failure(&runner, ask(&runner, 0), ST_TIMED_OUT, "no sign of life");
    ck_assert_double_lt((double)(clock() - before) / CLOCKS_PER_SEC, 0.1);
    st_supervisor_stop(&runner);
}

TEST(a_heartbeat_buys_the_time_that_it_expects) {
    const char *const *command = SCRIPT("echo '{\"event\":\"progress\",\"expected_seconds\":9}';"
                                        "read line; sleep 0.6; echo '{\"n\":1}'; read line");
    st_supervisor runner = start(command, 0.3);
    struct pollfd heartbeat = {.fd = runner.child.socket, .events = POLLIN};
    ck_assert_int_eq(poll(&heartbeat, 1, -1), 1);
    ck_assert_int_eq(ask_for_number(&runner), 1);
    st_supervisor_stop(&runner);
}

TEST(heartbeats_do_not_outlast_a_timeout) {
    const char *const *command = SCRIPT("while :; do echo '{\"event\":\"progress\"}'; done");
    st_supervisor runner = start(command, 0);
    expect_failure(&runner, ask(&runner, 0.2), ST_TIMED_OUT, "within 0.2 s");
    st_supervisor_stop(&runner);
}

TEST(a_reply_that_was_on_time_counts_although_we_look_late) {
    st_error error;
    const char *const *command = SCRIPT("read line; echo '{\"event\":\"progress\"}';"
                                        "printf '{\"n\":\"%0100000d\"}\\n' 1");
    st_supervisor runner = start(command, 0);
    json_t *request = json_object();
    ASSERT_OK(st_supervisor_send(&runner, request, 1e-3, &error));
    siginfo_t info;
    ck_assert_int_eq(waitid(P_ALL, 0, &info, WEXITED | WNOWAIT), 0);
    poll(NULL, 0, 5);
    ending event = await(&runner, 0);
    ck_assert_msg(event.reply, "%s", event.error.message);
    json_decref(event.reply);
    json_decref(request);
    st_supervisor_stop(&runner);
}

static json_t *long_request(void) {
    return json_pack("{so}", "padding", json_sprintf("%*d", 4 << 20, 1));
}

TEST(a_message_longer_than_the_socket_holds_arrives_whole) {
    const char *const *command = SCRIPT("line=$(head -n 1); echo \"$line\"; read line");
    st_supervisor runner = start(command, 0);
    json_t *request = long_request();
    json_t *reply = call(&runner, json_incref(request), 0).reply;
    ck_assert(json_equal(request, reply));
    json_decref(request);
    json_decref(reply);
    st_supervisor_stop(&runner);
}

TEST(a_runner_that_does_not_read_cannot_block_us) {
    const char *const *command = SCRIPT("sleep 100");
    st_supervisor runner = start(command, 0);
    expect_failure(&runner, call(&runner, long_request(), 0.1), ST_TIMED_OUT, "within");
    st_supervisor_stop(&runner);
}

TEST(a_runner_inherits_no_mpi_variable_or_descriptor_and_ignores_sigusr1) {
    setenv("OMPI_COMM_WORLD_RANK", "1", 1);
    setenv("PMIX_RANK", "2", 1);
    setenv("KEPT", "7", 1);
    ck_assert_int_eq(dup2(STDERR_FILENO, 9), 9);
    const char *const *command =
        SCRIPT("read line; kill -USR1 $$; [ -e /proc/$$/fd/9 ] && stray=3;"
               "echo \"{\\\"n\\\":$OMPI_COMM_WORLD_RANK$PMIX_RANK$stray$KEPT}\"; read line");
    st_supervisor runner = start(command, 0);
    ck_assert_int_eq(ask_for_number(&runner), 7);
    st_supervisor_stop(&runner);
}

TEST(a_runner_leads_a_process_group_of_its_own) {
    const char *const *command = SCRIPT("read line; echo \"{\\\"n\\\":$$}\"; read line");
    st_supervisor runner = start(command, 0);
    pid_t id = (pid_t)ask_for_number(&runner);
    ck_assert_int_eq(getpgid(id), id);
    st_supervisor_stop(&runner);
}
