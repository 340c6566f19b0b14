/* Its keys, with their defaults. */
#include "harness/protocol/fit_reply.h"

#include "core/text/json.h"
#include "harness/protocol/keys.h"
#include "strategies/knobs.h"

static const st_key fit_keys[] = {
    {"workload", ST_KEY_TEXT, "\"model\""},
    {"batch", ST_KEY_COUNT, "1"},
    {"accumulate", ST_KEY_COUNT, "1"},
    {"parameters", ST_KEY_COUNT, "0"},
    {"trained_parameters", ST_KEY_COUNT, "0"},
    {"device", ST_KEY_TEXT, NULL},
    {"unmeasured", ST_KEY_TEXTS, "[]"},
    {"notices", ST_KEY_TEXTS, "[]"},
    {"skipped", ST_KEY_LIST, "[]"},
    {"rows", ST_KEY_LIST, NULL},
    {0},
};

static const st_key row_keys[] = {
    {"ranks", ST_KEY_COUNT, NULL},
    {"candidate", ST_KEY_OBJECT, "{}"},
    {"description", ST_KEY_TEXT, "\"\""},
    {"planned_peak_bytes", ST_KEY_COUNT, NULL},
    {"peak_bytes_by_kind", ST_KEY_OBJECT, "{}"},
    {"fits", ST_KEY_FLAG, NULL},
    {"largest_batch", ST_KEY_COUNT, NULL},
    {0},
};

static const st_key skipped_keys[] = {
    {"ranks", ST_KEY_COUNT, NULL},
    {"candidate", ST_KEY_OBJECT, "{}"},
    {"reason", ST_KEY_TEXT, NULL},
    {0},
};

static st_status complete_candidate(json_t *entry, st_error *error) {
    st_candidate candidate = st_candidate_default();
    json_t *knobs = st_json_merge(st_candidate_to_full_json(&candidate),
                                  json_incref(json_object_get(entry, "candidate")));
    ST_TRY(st_key_set(entry, "candidate", knobs, error));
    if (st_candidate_from_json(knobs, &candidate, error) != ST_OK)
        return ST_FAIL(error, ST_CRASHED, "%s", error->message);
    return st_key_set(entry, "candidate", st_candidate_to_full_json(&candidate), error);
}

static st_status complete_entry(const json_t *request, json_t *entry, const st_key *keys,
                                st_error *error) {
    if (!json_is_object(entry))
        return ST_FAIL(error, ST_CRASHED, "it is not an object");
    ST_TRY(st_keys_apply(entry, keys, error));
    const json_t *sizes = json_object_get(request, "group_sizes");
    for (size_t i = 0; i < json_array_size(sizes); i++)
        if (json_equal(json_array_get(sizes, i), json_object_get(entry, "ranks")))
            return complete_candidate(entry, error);
    return ST_FAIL(error, ST_CRASHED, "\"ranks\" is none of \"group_sizes\"");
}

static st_status complete_list(const json_t *request, json_t *reply, const char *name,
                               const st_key *keys, st_error *error) {
    const json_t *list = json_object_get(reply, name);
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (complete_entry(request, json_array_get(list, i), keys, error) != ST_OK) {
            st_error_locate(error, "entry %zu of \"%s\"", i, name);
            return error->status;
        }
    }
    return ST_OK;
}

st_status st_fit_reply_complete(const json_t *request, json_t *reply, st_error *error) {
    ST_TRY(st_key_set_usual(reply, "device", json_copy(json_object_get(request, "device")), error));
    ST_TRY(st_keys_apply(reply, fit_keys, error));
    ST_TRY(complete_list(request, reply, "rows", row_keys, error));
    return complete_list(request, reply, "skipped", skipped_keys, error);
}
