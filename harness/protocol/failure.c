/* The table of codes. */
#include "harness/protocol/failure.h"

#include "core/text/json.h"
#include "core/text/names.h"
#include "kernels/group.h"

#include <errno.h>
#include <string.h>

static const struct {
    const char *name;
    st_status status;
} codes[] = {
    {"failed", ST_FAILED},
    {"bad_input", ST_BAD_INPUT},
    {"declined", ST_RULED_OUT},
    {"out_of_memory", ST_NO_MEMORY},
    {"out_of_device_memory", ST_NO_DEVICE_MEMORY},
    {"group_broken", ST_GROUP_BROKEN},
    {"crashed", ST_CRASHED},
    {"timeout", ST_TIMED_OUT},
};

static json_t *to_json(const st_error *failure) {
    int row = ST_COUNT(codes) - 1;
    while (row > 0 && codes[row].status != failure->status)
        row--;
    return json_pack("{si ss so}", "status", st_exit_status(codes[row].status), "code",
                     codes[row].name, "message", st_json_text(failure->message));
}

json_t *st_failure_reply(const st_error *failure) {
    return failure->status == ST_RULED_OUT
               ? json_pack("{so}", "declined", st_json_text(failure->message))
               : json_pack("{so}", "error", to_json(failure));
}

st_status st_failure_classify(const json_t *failure) {
    int row =
        st_names_find(ST_NAMES_OF_ROWS(codes, ST_COUNT(codes)), st_json_text_at(failure, "code"));
    if (row >= 0)
        return codes[row].status;
    const char *message = st_json_text_at(failure, "message");
    if (strstr(message, "out of memory") || strstr(message, strerror(ENOMEM)))
        return strcasestr(message, "cuda") ? ST_NO_DEVICE_MEMORY : ST_NO_MEMORY;
    if (strstr(message, ST_GROUP_BROKEN_MESSAGE))
        return ST_GROUP_BROKEN;
    return st_json_integer_at(failure, "status") == ST_BAD_INPUT ? ST_BAD_INPUT : ST_FAILED;
}

st_status st_reply_fail(json_t *reply, const st_error *failure, st_error *error) {
    json_t *object = to_json(failure);
    json_object_update_missing(object, json_object_get(reply, "error")); /* any "details" */
    return json_object_set_new(reply, "error", object) == 0 ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_status st_reply_status(const json_t *reply, st_error *error) {
    const json_t *failure = json_object_get(reply, "error");
    if (!failure)
        return ST_OK;
    st_error_set(error, st_failure_classify(failure), "%s", st_json_text_at(failure, "message"));
    return error->status;
}
