/* The keys of each reply, with their defaults. */
#include "harness/protocol/replies.h"

#include "core/base/hash.h"
#include "core/text/json.h"
#include "core/text/utf8.h"
#include "harness/protocol/capabilities.h"
#include "harness/protocol/failure.h"
#include "harness/protocol/fit_reply.h"
#include "harness/protocol/keys.h"
#include "harness/protocol/protocol.h"
#include "kernels/cpu/limits.h"
#include "suite/digest.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DESCRIPTION_BYTES = 200 };

static const char *const verdict_names[] = {"ok", "over_budget", "wrong", "unsure"};

static const st_key open_keys[] = {
    {"runner", ST_KEY_TEXT, "\"outside\""},
    {"knobs", ST_KEY_OBJECT, "{}"},
    {"references", ST_KEY_LIST | ST_KEY_LENIENT, "[{}]"},
    {"groups", ST_KEY_FLAG, "false"},
    {"arena", ST_KEY_FLAG | ST_KEY_LENIENT, "false"},
    {"has_validation", ST_KEY_FLAG, "false"},
    {"workload", ST_KEY_TEXT, "\"model\""},
    {"batch", ST_KEY_COUNT, "1"},
    {"fingerprint", ST_KEY_DIGEST, "\"\""},
    {"weights_digest", ST_KEY_DIGEST, "\"\""},
    {"data_digest", ST_KEY_DIGEST, "\"\""},
    {"files", ST_KEY_LIST | ST_KEY_LENIENT, "[]"},
    {"device_kind", ST_KEY_TEXT, "\"cpu\""},
    {"device_name", ST_KEY_TEXT, "\"\""},
    {"device_identity", ST_KEY_TEXT, "\"\""},
    {"device_note", ST_KEY_TEXT | ST_KEY_LENIENT, "\"\""},
    {"libraries", ST_KEY_TEXT, "\"\""},
    {"threads", ST_KEY_COUNT, "1"},
    {"free_bytes", ST_KEY_COUNT, NULL},
    {"held_bytes", ST_KEY_COUNT, "0"},
    {"warnings", ST_KEY_TEXTS, "[]"},
    {0},
};

static const st_key plan_keys[] = {
    {"summary", ST_KEY_OBJECT, NULL},
    {"file", ST_KEY_OBJECT, NULL},
    {"program", ST_KEY_DIGEST, NULL},
    {"exact", ST_KEY_FLAG, "false"},
    {"replanned", ST_KEY_FLAG | ST_KEY_LENIENT, "false"},
    {0},
};

static const st_key summary_keys[] = {
    {"description", ST_KEY_TEXT | ST_KEY_LENIENT, "\"\""},
    {"nodes", ST_KEY_COUNT | ST_KEY_LENIENT, "null"},
    {"planned_peak_bytes", ST_KEY_COUNT, NULL},
    {"live_peak_bytes", ST_KEY_COUNT | ST_KEY_LENIENT, "null"},
    {"peak_bytes_by_kind", ST_KEY_OBJECT | ST_KEY_LENIENT, "null"},
    {"persistent_bytes", ST_KEY_COUNT, "0"},
    {"lower_bound_bytes", ST_KEY_COUNT, "0"},
    {"swapped_bytes", ST_KEY_COUNT, "0"},
    {"trained_parameters", ST_KEY_COUNT, "0"},
    {"sparsity", ST_KEY_AMOUNT, "0"},
    {"flops", ST_KEY_AMOUNT, "0"},
    {"recomputed_flops", ST_KEY_AMOUNT, "0"},
    {"predicted_ms", ST_KEY_AMOUNT, "null"},
    {"predicted_memory_ms", ST_KEY_AMOUNT | ST_KEY_LENIENT, "null"},
    {"predicted_swap_ms", ST_KEY_AMOUNT | ST_KEY_LENIENT, "null"},
    {"predicted_step_ms", ST_KEY_AMOUNT | ST_KEY_LENIENT, "null"},
    {"predicted_overhead_ms", ST_KEY_AMOUNT | ST_KEY_LENIENT, "null"},
    {"cost_source", ST_KEY_TEXT | ST_KEY_LENIENT, "\"\""},
    {"plan_seconds", ST_KEY_AMOUNT | ST_KEY_LENIENT, "null"},
    {0},
};

static const st_key reference_keys[] = {
    {"fingerprint", ST_KEY_OBJECT, NULL},
    {"least_tolerance", ST_KEY_AMOUNT, "0"},
    {"rounding", ST_KEY_AMOUNT | ST_KEY_LENIENT, "0"},
    {0},
};

static const st_key trial_keys[] = {
    {"verdict", ST_KEY_TEXT, "\"ok\""},
    {"message", ST_KEY_TEXT, "\"\""},
    {"measured_peak_bytes", ST_KEY_COUNT, "null"},
    {"losses", ST_KEY_LIST, "[]"},
    {0},
};

static const st_key probe_keys[] = {
    {"layers", ST_KEY_TEXTS, NULL}, {"norms", ST_KEY_LIST, NULL}, {0}};

static const st_key quality_keys[] = {
    {"validation_loss", ST_KEY_NUMBER, "\"nan\""},
    {"vanishing", ST_KEY_NUMBER, "\"nan\""},
    {"exploding", ST_KEY_NUMBER, "\"nan\""},
    {0},
};

static const st_key error_keys[] = {
    {"status", ST_KEY_COUNT, "1"},
    {"code", ST_KEY_TEXT | ST_KEY_LENIENT, "\"\""},
    {"message", ST_KEY_TEXT, NULL},
    {"details", ST_KEY_TEXT, "\"\""},
    {0},
};

static st_status require(json_t *reply, const char *name, st_key_kind kind, st_error *error) {
    return st_keys_apply(reply, (const st_key[]){{name, kind, NULL}, {0}}, error);
}

/* Replaces a text by its hash. */
static st_status digest(json_t *reply, const char *name, st_error *error) {
    const char *text = json_string_value(json_object_get(reply, name));
    return text ? st_key_set(reply, name, json_integer((json_int_t)st_hash_text(0, text)), error)
                : ST_OK;
}

/* Where the runner gives none, it is that of the file that the runner was passed, if any. */
static st_status complete_digest(const json_t *request, const char *path_name, json_t *reply,
                                 const char *name, st_error *error) {
    const char *text = json_string_value(json_object_get(reply, name));
    if (!text || *text)
        return digest(reply, name, error);
    bool is_wanted =
        st_json_flag_at(request, "check_data") && st_json_integer_at(request, "digest_batches");
    uint64_t hash = is_wanted ? st_file_digest(st_json_text_at(request, path_name)) : 0;
    return st_key_set(reply, name, json_integer((json_int_t)hash), error);
}

static st_status complete_open(const json_t *request, json_t *reply, st_error *error) {
    ST_TRY(require(reply, "version", ST_KEY_COUNT, error));
    if (st_json_integer_at(reply, "version") != ST_PROTOCOL_VERSION)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "the runner speaks protocol %lld, and steptune speaks %d",
                       (long long)st_json_integer_at(reply, "version"), ST_PROTOCOL_VERSION);
    json_t *model = json_object_get(request, "model"), *name = json_object_get(request, "name");
    if (json_is_string(name))
        ST_TRY(st_key_set(reply, "workload", json_copy(name), error));
    if (json_is_string(model))
        ST_TRY(st_key_set_usual(reply, "workload", json_copy(model), error));
    ST_TRY(st_key_set_usual(reply, "threads", json_integer(st_json_integer_at(request, "threads")),
                            error));
    if (!st_key_given(reply, "free_bytes"))
        ST_TRY(st_key_set(reply, "free_bytes", json_integer(st_shared_room("", 1, 0).free_bytes),
                          error));
    ST_TRY(st_keys_apply(reply, open_keys, error));
    st_capabilities capabilities;
    if (st_capabilities_read(reply, &capabilities, error) != ST_OK)
        return ST_FAIL(error, ST_CRASHED, "%s", error->message);
    ST_TRY(complete_digest(request, "model", reply, "weights_digest", error));
    ST_TRY(complete_digest(request, "data", reply, "data_digest", error));
    return digest(reply, "fingerprint", error);
}

/* It is stored with every trial and shown within a sentence, so it becomes one short line. */
static st_status trim_description(json_t *summary, st_error *error) {
    const char *given = st_json_text_at(summary, "description");
    char text[MAX_DESCRIPTION_BYTES + sizeof "..."];
    size_t length = strnlen(given, MAX_DESCRIPTION_BYTES);
    if (given[length]) /* it ends with a whole word, so that no part of a secret is left */
        while (length > 0 && given[length] != ' ')
            length--;
    snprintf(text, sizeof text, "%.*s%s", (int)length, given, length && given[length] ? "..." : "");
    for (char *at = text; (at = strpbrk(at, "\t\n\r"));)
        *at = ' ';
    return st_key_set(summary, "description", json_string(st_text_tame(text)), error);
}

static st_status complete_summary(json_t *summary, st_error *error) {
    if (st_json_number_at(summary, "predicted_ms") == 0)
        json_object_del(summary, "predicted_ms");
    json_t *predicted = st_key_given(summary, "predicted_ms");
    if (predicted) {
        ST_TRY(st_key_set_usual(summary, "predicted_step_ms", json_incref(predicted), error));
        ST_TRY(st_key_set_usual(summary, "cost_source", json_string("runner"), error));
    }
    ST_TRY(st_keys_apply(summary, summary_keys, error));
    return trim_description(summary, error);
}

static st_status complete_plan(const json_t *request, json_t *reply, st_error *error) {
    json_t *asked = json_object_get(request, "candidate"), *file = st_key_given(request, "file");
    st_candidate candidate = st_candidate_default();
    if (!file || !json_is_object(json_object_get(reply, "candidate")))
        ST_TRY(st_key_set(reply, "candidate", json_incref(asked), error));
    json_object_update_missing_new(json_object_get(reply, "candidate"),
                                   st_candidate_to_full_json(&candidate));
    ST_TRY(st_candidate_from_json(json_object_get(reply, "candidate"), &candidate, error));
    ST_TRY(st_key_set_usual(
        reply, "file", file ? json_incref(file) : json_pack("{sO}", "candidate", asked), error));
    if (!st_key_given(reply, "program")) { /* under another budget, a candidate is another plan */
        json_t *identity = json_pack("[OO]", asked, json_object_get(reply, "file"));
        char *text = json_dumps(identity, JSON_SORT_KEYS);
        json_t *program = json_string(text);
        free(text);
        json_decref(identity);
        ST_TRY(st_key_set(reply, "program", program, error));
    }
    ST_TRY(st_keys_apply(reply, plan_keys, error));
    ST_TRY(digest(reply, "program", error));
    ST_TRY(st_reply_condemn(reply, ST_VERDICT_OK, "", error));
    return complete_summary(json_object_get(reply, "summary"), error);
}

static st_status check_tensors(json_t *tensors, bool may_have_sections, st_error *error) {
    const char *name;
    json_t *numbers;
    bool has_sections =
        may_have_sections && json_is_object(json_object_iter_value(json_object_iter(tensors)));
    json_object_foreach (tensors, name, numbers) {
        if (has_sections && json_is_object(numbers))
            ST_TRY(check_tensors(numbers, false, error));
        else if (has_sections || !st_keys_is_row(numbers, 1 + ST_PROJECTIONS, ST_KEY_NUMBER))
            return ST_FAIL(error, ST_CRASHED, "\"fingerprint\" does not have %d numbers for \"%s\"",
                           1 + ST_PROJECTIONS, name);
    }
    return ST_OK;
}

static st_status complete_reference(const json_t *request, json_t *reply, st_error *error) {
    (void)request;
    ST_TRY(st_keys_apply(reply, reference_keys, error));
    return check_tensors(json_object_get(reply, "fingerprint"), true, error);
}

static st_status check_steps(const json_t *request, json_t *reply, st_error *error) {
    ST_TRY(require(reply, "phase_ms", ST_KEY_LIST, error));
    const json_t *times = json_object_get(reply, "phase_ms");
    size_t count = json_array_size(times), asked = (size_t)st_json_integer_at(request, "steps");
    if (count > asked || (count == 0 && asked > 0))
        return ST_FAIL(error, ST_CRASHED, "\"phase_ms\" has %zu steps, but %zu were asked for",
                       count, asked);
    for (size_t step = 0; step < count; step++) {
        const json_t *entry = json_array_get(times, step);
        st_step_time time = st_step_time_from_json(entry);
        if (json_array_size(entry) < ST_PHASE_COUNT ||
            !st_keys_is_row(entry, json_array_size(entry), ST_KEY_AMOUNT) || st_step_ms(&time) <= 0)
            return ST_FAIL(error, ST_CRASHED,
                           "step %zu of \"phase_ms\" is not three times with a sum above 0", step);
    }
    return ST_OK;
}

static st_status complete_trial(const json_t *request, json_t *reply, st_error *error) {
    ST_TRY(st_keys_apply(reply, trial_keys, error));
    const json_t *losses = json_object_get(reply, "losses");
    if (!st_keys_is_row(losses, json_array_size(losses), ST_KEY_NUMBER))
        return ST_FAIL(error, ST_CRASHED, "\"losses\" is not a list of numbers");
    if (st_names_find(ST_NAMES(verdict_names, ST_COUNT(verdict_names)),
                      st_json_text_at(reply, "verdict")) < 0)
        return ST_FAIL(error, ST_CRASHED, "\"verdict\" is not ok, over_budget, wrong or unsure");
    json_t *plan = json_object_get(reply, "plan");
    ST_TRY(st_key_given(plan, "summary") ? complete_plan(request, plan, error)
                                         : st_key_set(reply, "plan", json_null(), error));
    if (st_reply_verdict(reply) != ST_VERDICT_OK)
        return ST_OK;
    if (st_key_given(request, "check"))
        ST_TRY(complete_reference(request, reply, error));
    return check_steps(request, reply, error);
}

static st_status complete_probe(const json_t *request, json_t *reply, st_error *error) {
    static const char *const tables[] = {"norms", "output_norms", "averaged_norms"};
    ST_TRY(st_keys_apply(reply, probe_keys, error));
    ST_TRY(
        st_key_set_usual(reply, "output_norms", json_incref(st_key_given(reply, "norms")), error));
    size_t layers = json_array_size(json_object_get(reply, "layers"));
    size_t steps = (size_t)st_json_integer_at(request, "steps");
    if (layers == 0)
        return ST_FAIL(error, ST_CRASHED, "\"layers\" is empty");
    for (int t = 0; t < ST_COUNT(tables); t++) {
        const json_t *table = st_key_given(reply, tables[t]);
        bool whole = json_array_size(table) == steps;
        for (size_t step = 0; whole && step < steps; step++)
            whole = st_keys_is_row(json_array_get(table, step), layers, ST_KEY_NUMBER);
        if (table && !whole)
            return ST_FAIL(error, ST_CRASHED, "\"%s\" is not %zu lists of %zu numbers", tables[t],
                           steps, layers);
    }
    return ST_OK;
}

static st_status complete_quality(const json_t *request, json_t *reply, st_error *error) {
    (void)request;
    return st_keys_apply(reply, quality_keys, error);
}

/* Fails as the runner did, or as a malformed reply does. */
static st_status complete(const json_t *request, json_t *reply, st_error *error) {
    static const struct {
        const char *name;
        st_status (*complete)(const json_t *request, json_t *reply, st_error *error);
    } kinds[] = {{"open", complete_open},       {"plan", complete_plan},
                 {"trial", complete_trial},     {"reference", complete_reference},
                 {"probe", complete_probe},     {"quality", complete_quality},
                 {"fit", st_fit_reply_complete}};
    const char *name = st_json_text_at(request, "request");
    int row = st_names_find(ST_NAMES_OF_ROWS(kinds, ST_COUNT(kinds)), name);
    json_t *failure = st_key_given(reply, "error");
    st_status status = ST_OK;
    if (failure) {
        status = require(reply, "error", ST_KEY_OBJECT, error);
        status = status == ST_OK ? st_keys_apply(failure, error_keys, error) : status;
        int64_t kind = st_json_integer_at(failure, "status");
        if (status == ST_OK && (kind == ST_FAILED || kind == ST_BAD_INPUT))
            return st_reply_status(reply, error);
        status = status == ST_OK ? ST_FAIL(error, ST_CRASHED, "\"status\" is not 1 or 2") : status;
    } else if (st_key_given(reply, "declined")) {
        status = require(reply, "declined", ST_KEY_TEXT, error);
        if (status == ST_OK)
            return ST_FAIL(error, ST_RULED_OUT, "%s", st_json_text_at(reply, "declined"));
    } else if (row >= 0) {
        json_object_del(reply, "error");
        status = kinds[row].complete(request, reply, error);
    }
    if (status == ST_CRASHED)
        st_error_locate(error, "the runner's reply to \"%s\"", name);
    return status;
}

st_status st_reply_complete(const json_t *request, json_t *reply, st_error *error) {
    st_error failure;
    return complete(request, reply, &failure) == ST_OK ? ST_OK
                                                       : st_reply_fail(reply, &failure, error);
}

st_verdict st_reply_verdict(const json_t *reply) {
    return (st_verdict)st_names_find(ST_NAMES(verdict_names, ST_COUNT(verdict_names)),
                                     st_json_text_at(reply, "verdict"));
}

st_status st_reply_condemn(json_t *reply, st_verdict verdict, const char *why, st_error *error) {
    ST_TRY(st_key_set(reply, "verdict", json_string(verdict_names[verdict]), error));
    return st_key_set(reply, "message", st_json_text(why), error);
}

json_t *st_step_time_to_json(const st_step_time *time) {
    return json_pack("[ffffffi]", time->phase_ms[ST_FORWARD], time->phase_ms[ST_BACKWARD],
                     time->phase_ms[ST_OPTIMIZER], time->swap_wait_ms, time->communication_ms,
                     time->clock_mhz, time->throttled);
}

st_step_time st_step_time_from_json(const json_t *entry) {
    double at[7];
    for (int i = 0; i < ST_COUNT(at); i++)
        at[i] = json_number_value(json_array_get(entry, (size_t)i));
    return (st_step_time){{at[0], at[1], at[2]}, at[3], at[4], at[5], at[6] != 0};
}
