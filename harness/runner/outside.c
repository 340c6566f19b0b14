/* The keys of each reply, with their defaults, and what follows from them. */
#include "harness/runner/outside.h"

#include "core/base/hash.h"
#include "core/text/json.h"
#include "harness/runner/offer.h"
#include "harness/runner/requests.h"
#include "harness/trial/check.h"
#include "harness/trial/fingerprint.h"
#include "kernels/cpu/limits.h"
#include "suite/digest.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum { TEXT, COUNT, AMOUNT, NUMBER, FLAG, OBJECT, LIST, TEXTS, KIND_COUNT } key_kind;

static const char *const kind_names[KIND_COUNT] = {"text",     "a number from 0", "a number from 0",
                                                   "a number", "true or false",   "an object",
                                                   "a list",   "a list of texts"};

/* A table of them ends in `{0}`. */
typedef struct {
    const char *name;
    key_kind kind;
    const char *fallback; /* as JSON; NULL if the key is required */
} key;

static bool is_of_kind(const json_t *value, key_kind kind) {
    switch (kind) {
    case TEXT:
        return json_is_string(value);
    case COUNT:
    case AMOUNT:
        return json_is_number(value) && json_number_value(value) >= 0 &&
               (kind == AMOUNT || json_number_value(value) < 0x1p63);
    case NUMBER:
        return st_json_read_number(value, &(double){0});
    case FLAG:
        return json_is_boolean(value);
    case OBJECT:
        return json_is_object(value);
    default:
        for (size_t i = 0; kind == TEXTS && i < json_array_size(value); i++)
            if (!json_is_string(json_array_get(value, i)))
                return false;
        return json_is_array(value);
    }
}

static json_t *given(const json_t *object, const char *name) {
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

/* These two take the value. */
static st_status set(json_t *object, const char *name, json_t *value, st_error *error) {
    return json_object_set_new(object, name, value) == 0 ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status set_default(json_t *object, const char *name, json_t *value, st_error *error) {
    if (!given(object, name))
        return set(object, name, value, error);
    json_decref(value);
    return ST_OK;
}

static st_status apply_keys(json_t *object, const key *keys, st_error *error) {
    for (const key *each = keys; each->name; each++) {
        const json_t *value = given(object, each->name);
        if (!value && !each->fallback)
            return ST_FAIL(error, ST_FAILED, "\"%s\" is missing", each->name);
        if (value && !is_of_kind(value, each->kind))
            return ST_FAIL(error, ST_FAILED, "\"%s\" is not %s", each->name,
                           kind_names[each->kind]);
        if (!value)
            ST_TRY(
                set(object, each->name, json_loads(each->fallback, JSON_DECODE_ANY, NULL), error));
        else if (each->kind == COUNT && json_is_real(value))
            ST_TRY(set(object, each->name, json_integer((json_int_t)ceil(json_real_value(value))),
                       error));
    }
    return ST_OK;
}

/* Replaces a text by its hash. */
static st_status digest(json_t *object, const char *name, st_error *error) {
    const char *text = json_string_value(json_object_get(object, name));
    return set(object, name, st_json_bits(st_hash_text(0, text)), error);
}

/* Where the runner gives none, it is that of the file that the runner was passed, if any. */
static st_status complete_digest(const json_t *request, const char *path_name, json_t *reply,
                                 const char *name, st_error *error) {
    if (*json_string_value(json_object_get(reply, name)))
        return digest(reply, name, error);
    const char *path = json_string_value(json_object_get(request, path_name));
    bool is_wanted = path && json_is_true(json_object_get(request, "check_data"));
    return set(reply, name, st_json_bits(is_wanted ? st_file_digest(path) : 0), error);
}

static st_status complete_open(const json_t *request, json_t *reply, st_error *error) {
    static const key keys[] = {{"runner", TEXT, "\"outside\""}, {"knobs", OBJECT, "{}"},
                               {"workload", TEXT, "\"model\""}, {"batch", COUNT, "1"},
                               {"fingerprint", TEXT, "\"\""},   {"weights_digest", TEXT, "\"\""},
                               {"data_digest", TEXT, "\"\""},   {"device_kind", TEXT, "\"cpu\""},
                               {"device_name", TEXT, "\"\""},   {"device_identity", TEXT, "\"\""},
                               {"libraries", TEXT, "\"\""},     {"threads", COUNT, "1"},
                               {"free_bytes", COUNT, NULL},     {"held_bytes", COUNT, "0"},
                               {"warnings", TEXTS, "[]"},       {"has_validation", FLAG, "false"},
                               {"groups", FLAG, "false"},       {0}};
    ST_TRY(apply_keys(reply, (const key[]){{"version", COUNT, NULL}, {0}}, error));
    json_int_t version = json_integer_value(json_object_get(reply, "version"));
    if (version != ST_PROTOCOL_VERSION)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "the runner speaks protocol %lld, and steptune speaks %d", version,
                       ST_PROTOCOL_VERSION);
    json_t *model = json_object_get(request, "model");
    if (json_is_string(model))
        ST_TRY(set_default(reply, "workload", json_incref(model), error));
    ST_TRY(set_default(reply, "threads", json_incref(json_object_get(request, "threads")), error));
    ST_TRY(
        set_default(reply, "free_bytes", json_integer(st_shared_room("", 1, 0).free_bytes), error));
    ST_TRY(apply_keys(reply, keys, error));
    st_offer offer;
    if (st_offer_from_json(json_object_get(reply, "knobs"), &offer, error) != ST_OK)
        return ST_FAIL(error, ST_FAILED, "\"knobs\": %s", error->message);
    json_object_del(reply, "files");
    ST_TRY(complete_digest(request, "model", reply, "weights_digest", error));
    ST_TRY(complete_digest(request, "data", reply, "data_digest", error));
    return digest(reply, "fingerprint", error);
}

static st_status complete_summary(json_t *summary, st_error *error) {
    static const key keys[] = {{"planned_peak_bytes", COUNT, NULL},
                               {"predicted_ms", AMOUNT, "0"},
                               {"lower_bound_bytes", COUNT, "0"},
                               {"persistent_bytes", COUNT, "0"},
                               {"swapped_bytes", COUNT, "0"},
                               {"trained_parameters", COUNT, "0"},
                               {"flops", AMOUNT, "0"},
                               {"recomputed_flops", AMOUNT, "0"},
                               {"sparsity", AMOUNT, "0"},
                               {0}};
    ST_TRY(apply_keys(summary, keys, error));
    ST_TRY(set(summary, "predicted_step_ms", json_incref(json_object_get(summary, "predicted_ms")),
               error));
    json_t *whole = st_summary_to_json(&(st_plan_summary){0});
    for (const key *each = keys; each->name; each++)
        json_object_del(whole, each->name);
    json_object_del(whole, "predicted_step_ms");
    return json_object_update_new(summary, whole) == 0 ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status complete_plan(const json_t *request, json_t *reply, st_error *error) {
    static const key keys[] = {{"summary", OBJECT, NULL},
                               {"file", OBJECT, NULL},
                               {"program", TEXT, NULL},
                               {"exact", FLAG, "false"},
                               {0}};
    json_t *candidate = json_object_get(request, "candidate"), *file = given(request, "file");
    ST_TRY(set(reply, "candidate", json_incref(candidate), error));
    ST_TRY(set_default(reply, "file",
                       file ? json_incref(file) : json_pack("{sO}", "candidate", candidate),
                       error));
    /* Under another budget, the same candidate may be another plan. */
    json_t *identity = json_pack("[OO]", candidate, json_object_get(reply, "file"));
    char *text = json_dumps(identity, JSON_SORT_KEYS);
    json_t *program = json_string(text);
    free(text);
    json_decref(identity);
    ST_TRY(set_default(reply, "program", program, error));
    ST_TRY(apply_keys(reply, keys, error));
    ST_TRY(digest(reply, "program", error));
    return complete_summary(json_object_get(reply, "summary"), error);
}

static bool is_row_of(const json_t *row, size_t length, key_kind kind) {
    for (size_t i = 0; i < length; i++)
        if (!is_of_kind(json_array_get(row, i), kind))
            return false;
    return json_is_array(row) && json_array_size(row) == length;
}

static st_status check_tensors(json_t *tensors, bool may_have_sections, st_error *error) {
    const char *name;
    json_t *numbers;
    bool has_sections =
        may_have_sections && json_is_object(json_object_iter_value(json_object_iter(tensors)));
    json_object_foreach (tensors, name, numbers) {
        if (has_sections && json_is_object(numbers))
            ST_TRY(check_tensors(numbers, false, error));
        else if (has_sections || !is_row_of(numbers, 1 + ST_PROJECTIONS, NUMBER))
            return ST_FAIL(error, ST_FAILED, "\"fingerprint\" does not have %d numbers for \"%s\"",
                           1 + ST_PROJECTIONS, name);
    }
    return ST_OK;
}

static st_status check_fingerprint(const json_t *request, json_t *reply, st_error *error) {
    static const key keys[] = {
        {"fingerprint", OBJECT, NULL}, {"least_tolerance", AMOUNT, "0"}, {0}};
    (void)request;
    ST_TRY(apply_keys(reply, keys, error));
    return check_tensors(json_object_get(reply, "fingerprint"), true, error);
}

static bool is_ok(const json_t *trial) {
    return strcmp(json_string_value(json_object_get(trial, "verdict")), "ok") == 0;
}

static st_status condemn(json_t *trial, const char *verdict, const char *why, st_error *error) {
    ST_TRY(set(trial, "verdict", json_string(verdict), error));
    return set(trial, "message", st_json_text(why), error);
}

static st_status judge_gradients(const json_t *request, json_t *reply, st_error *error) {
    st_check_result result = {.error = NAN, .tolerance = NAN};
    bool checks = given(request, "check") && is_ok(reply);
    if (checks) {
        ST_TRY(check_fingerprint(request, reply, error));
        ST_TRY(
            st_check_apply(given(request, "check"), given(reply, "fingerprint"), &result, error));
    }
    if (result.outcome != ST_CHECK_PASSED) {
        char why[ST_CHECK_MESSAGE_BYTES];
        st_check_explain(&result, why, sizeof why);
        ST_TRY(condemn(reply, result.outcome == ST_CHECK_UNSURE ? "unsure" : "wrong", why, error));
    }
    json_object_del(reply, "fingerprint");
    ST_TRY(set(reply, "gradient_error", st_json_number(result.error), error));
    return set(reply, "gradient_tolerance", st_json_number(result.tolerance), error);
}

static st_status judge_peak(const json_t *request, json_t *reply, st_error *error) {
    const json_t *budget = given(request, "budget_bytes");
    json_int_t peak_bytes = json_integer_value(json_object_get(reply, "measured_peak_bytes"));
    if (!is_ok(reply) || !budget || peak_bytes <= json_integer_value(budget))
        return ST_OK;
    char why[128];
    snprintf(why, sizeof why, "it took %s when it ran", st_format_bytes_up(peak_bytes).text);
    return condemn(reply, "over_budget", why, error);
}

static st_status complete_steps(const json_t *request, json_t *reply, st_error *error) {
    static const key keys[] = {{"phase_ms", LIST, NULL}, {"losses", LIST, "[]"}, {0}};
    if (!is_ok(reply)) /* a plan that is ruled out must not race on */
        ST_TRY(set(reply, "phase_ms", json_array(), error));
    ST_TRY(apply_keys(reply, keys, error));
    json_t *times = json_object_get(reply, "phase_ms"), *losses = json_object_get(reply, "losses");
    size_t count = json_array_size(times);
    size_t asked = (size_t)json_integer_value(json_object_get(request, "steps"));
    if (is_ok(reply) && (count > asked || (count == 0 && asked > 0)))
        return ST_FAIL(error, ST_FAILED, "\"phase_ms\" has %zu steps, but %zu were asked for",
                       count, asked);
    for (size_t step = 0; step < count; step++) {
        const json_t *phases = json_array_get(times, step);
        double ms = 0;
        for (size_t phase = 0; phase < ST_PHASE_COUNT; phase++)
            ms += json_number_value(json_array_get(phases, phase));
        if (json_array_size(phases) < ST_PHASE_COUNT ||
            !is_row_of(phases, json_array_size(phases), AMOUNT) || ms <= 0)
            return ST_FAIL(error, ST_FAILED,
                           "step %zu of \"phase_ms\" is not three times with a sum above 0", step);
    }
    if (!is_row_of(losses, json_array_size(losses), NUMBER))
        return ST_FAIL(error, ST_FAILED, "\"losses\" is not a list of numbers");
    while (json_array_size(losses) < count)
        if (json_array_insert_new(losses, 0, st_json_number(NAN)) != 0)
            return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}

static st_status complete_trial(const json_t *request, json_t *reply, st_error *error) {
    static const key keys[] = {{"verdict", TEXT, "\"ok\""},
                               {"message", TEXT, "\"\""},
                               {"measured_peak_bytes", COUNT, "-1"},
                               {0}};
    ST_TRY(apply_keys(reply, keys, error));
    if (st_names_find(ST_NAMES(st_verdict_names, ST_VERDICT_COUNT),
                      json_string_value(json_object_get(reply, "verdict"))) < 0)
        return ST_FAIL(error, ST_FAILED, "\"verdict\" is not ok, over_budget, wrong or unsure");
    ST_TRY(judge_gradients(request, reply, error));
    ST_TRY(judge_peak(request, reply, error));
    ST_TRY(complete_steps(request, reply, error));
    /* The tuner keeps what planning found, so this one is only for form. */
    ST_TRY(set(reply, "plan", json_pack("{s{si}}", "summary", "planned_peak_bytes", 0), error));
    return complete_plan(request, json_object_get(reply, "plan"), error);
}

static st_status complete_probe(const json_t *request, json_t *reply, st_error *error) {
    static const char *const tables[] = {"norms", "output_norms", "averaged_norms"};
    static const key keys[] = {{"layers", TEXTS, NULL}, {"norms", LIST, NULL}, {0}};
    ST_TRY(apply_keys(reply, keys, error));
    ST_TRY(set_default(reply, "output_norms", json_incref(given(reply, "norms")), error));
    size_t layers = json_array_size(json_object_get(reply, "layers"));
    size_t steps = (size_t)json_integer_value(json_object_get(request, "steps"));
    if (layers == 0)
        return ST_FAIL(error, ST_FAILED, "\"layers\" is empty");
    for (int t = 0; t < ST_COUNT(tables); t++) {
        const json_t *table = given(reply, tables[t]);
        bool whole = json_array_size(table) == steps;
        for (size_t step = 0; whole && step < steps; step++)
            whole = is_row_of(json_array_get(table, step), layers, NUMBER);
        if (table && !whole)
            return ST_FAIL(error, ST_FAILED, "\"%s\" is not %zu lists of %zu numbers", tables[t],
                           steps, layers);
    }
    return ST_OK;
}

static st_status complete_quality(const json_t *request, json_t *reply, st_error *error) {
    static const key keys[] = {{"validation_loss", NUMBER, "\"nan\""},
                               {"vanishing", NUMBER, "\"nan\""},
                               {"exploding", NUMBER, "\"nan\""},
                               {0}};
    (void)request;
    return apply_keys(reply, keys, error);
}

static st_status complete_error(json_t *reply, st_error *error) {
    static const key keys[] = {
        {"status", COUNT, "1"}, {"message", TEXT, NULL}, {"details", TEXT, "\"\""}, {0}};
    ST_TRY(apply_keys(reply, (const key[]){{"error", OBJECT, NULL}, {0}}, error));
    json_t *failure = json_object_get(reply, "error");
    ST_TRY(apply_keys(failure, keys, error));
    json_int_t status = json_integer_value(json_object_get(failure, "status"));
    if (status != ST_FAILED && status != ST_BAD_INPUT)
        return ST_FAIL(error, ST_FAILED, "\"status\" is not 1 or 2");
    return ST_OK;
}

static st_status complete(const char *name, const json_t *request, json_t *reply, st_error *error) {
    static const struct {
        const char *name;
        st_status (*complete)(const json_t *request, json_t *reply, st_error *error);
    } kinds[] = {{"open", complete_open},   {"plan", complete_plan},
                 {"trial", complete_trial}, {"reference", check_fingerprint},
                 {"probe", complete_probe}, {"quality", complete_quality}};
    if (given(reply, "error"))
        return complete_error(reply, error);
    json_object_del(reply, "error");
    if (given(reply, "declined")) {
        ST_TRY(apply_keys(reply, (const key[]){{"declined", TEXT, NULL}, {0}}, error));
        return ST_FAIL(error, ST_RULED_OUT, "%s", json_string_value(given(reply, "declined")));
    }
    int row = st_names_find(ST_NAMES_OF_ROWS(kinds, ST_COUNT(kinds)), name);
    return row < 0 ? ST_OK : kinds[row].complete(request, reply, error);
}

json_t *st_outside_complete(const json_t *request, json_t *reply) {
    const char *name = json_string_value(json_object_get(request, "request"));
    st_error error;
    st_status status = complete(name, request, reply, &error);
    if (status == ST_OK)
        return reply;
    json_decref(reply);
    if (status == ST_FAILED)
        st_error_locate(&error, "the runner's reply to \"%s\"", name);
    return st_reply_error(&error);
}
