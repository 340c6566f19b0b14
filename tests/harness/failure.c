/* Failures as replies: by their codes, and from a runner that gives none. */
#include "harness/protocol/failure.h"
#include "core/base/pool.h"
#include "harness/protocol/replies.h"
#include "tests/support/test.h"

/* Takes the reply. */
static st_status status_of(json_t *reply, st_error *error) {
    json_t *request = json_pack("{ss}", "request", "quality");
    ck_assert_int_eq(st_reply_complete(request, reply, error), ST_OK);
    st_status status = st_reply_status(reply, error);
    json_decref(request);
    json_decref(reply);
    return status;
}

static const st_status statuses[] = {ST_FAILED,    ST_BAD_INPUT,        ST_RULED_OUT,
                                     ST_NO_MEMORY, ST_NO_DEVICE_MEMORY, ST_GROUP_BROKEN,
                                     ST_CRASHED,   ST_TIMED_OUT};

TEST_EACH(a_code_counts_whatever_the_message_says, ST_COUNT(statuses)) {
    st_error error;
    st_error_set(&error, statuses[iteration], "cannot read \"out of memory.onnx\"");
    ASSERT_FAILS(status_of(st_failure_reply(&error), &error), statuses[iteration], "memory.onnx");
}

static const struct {
    const char *reply;
    st_status status;
} uncoded[] = {
    {"{\"error\": {\"message\": \"no luck\"}}", ST_FAILED},
    {"{\"error\": {\"status\": 2, \"message\": \"no luck\"}}", ST_BAD_INPUT},
    {"{\"error\": {\"code\": \"of a later release\", \"message\": \"no luck\"}}", ST_FAILED},
    {"{\"error\": {\"message\": \"no luck: out of memory\"}}", ST_NO_MEMORY},
    {"{\"error\": {\"message\": \"no luck: CUDA out of memory\"}}", ST_NO_DEVICE_MEMORY},
    {"{\"error\": {\"message\": \"no luck: another rank of the group failed\"}}", ST_GROUP_BROKEN},
    {"{\"declined\": \"no luck\", \"error\": null}", ST_RULED_OUT},
};

TEST_EACH(without_a_code_the_documented_words_count, ST_COUNT(uncoded)) {
    st_error error;
    ASSERT_FAILS(status_of(json_loads(uncoded[iteration].reply, 0, NULL), &error),
                 uncoded[iteration].status, "no luck");
}
