/* Requests: each one's builder, and beside it the runner's reader. */
#include "harness/runner/requests.h"

#include "core/text/json.h"

static st_status malformed(const char *what, st_error *error) {
    return ST_FAIL(error, ST_FAILED, "the runner got a malformed request: %s", what);
}

static json_t *texts_to_json(const char *const *texts, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        list = st_json_append(list, st_json_path(texts[i]));
    return list;
}

static bool read_texts(st_pool *pool, const json_t *list, const char *const **texts, int *count) {
    *count = (int)json_array_size(list);
    const char **read = ST_NEW(pool, const char *, *count);
    for (int i = 0; read && i < *count; i++)
        if (!st_json_read_path(pool, json_array_get(list, (size_t)i), &read[i]) || !read[i])
            return false;
    *texts = read;
    return read != NULL;
}

/* The members of a struct that are texts, numbers, flags or lists of texts, by their keys. */
typedef struct {
    const char *key;
    enum { TEXT, NUMBER, FLAG, TEXTS } kind;
    size_t offset, count_offset;
} member;

#define SETUP(key, kind, field)                                                                    \
    { key, kind, offsetof(st_setup, field), 0 }
#define SETUP_LIST(key, field, count)                                                              \
    { key, TEXTS, offsetof(st_setup, field), offsetof(st_setup, count) }
#define TRIAL(key, kind)                                                                           \
    { #key, kind, offsetof(st_trial_request, key), 0 }

static const member setup_members[] = {
    SETUP("model", TEXT, workload.model),
    SETUP("name", TEXT, workload.name),
    SETUP("data", TEXT, workload.data),
    SETUP("weights", TEXT, workload.weights),
    SETUP("model_output", TEXT, workload.output),
    SETUP("loss", TEXT, workload.loss),
    SETUP("class_axis", TEXT, workload.class_axis),
    SETUP("as_exported", FLAG, workload.as_exported),
    SETUP("optimizer", TEXT, workload.optimizer),
    SETUP("learning_rate", NUMBER, workload.learning_rate),
    SETUP("temperature", NUMBER, workload.temperature),
    SETUP("alpha", NUMBER, workload.alpha),
    SETUP("clip_norm", NUMBER, workload.clip_norm),
    SETUP_LIST("freeze", workload.freeze.patterns, workload.freeze.count),
    SETUP_LIST("dims", workload.dims, workload.dim_count),
    SETUP_LIST("recompute", workload.recompute.patterns, workload.recompute.count),
    SETUP_LIST("swap", workload.swap.patterns, workload.swap.count),
    SETUP("device", TEXT, device),
    SETUP("swap_folder", TEXT, swap_folder),
};

static const member trial_members[] = {
    TRIAL(cutoff_ms, NUMBER), TRIAL(gradients_path, TEXT), TRIAL(weights_path, TEXT),
    TRIAL(log_path, TEXT),    TRIAL(trace_path, TEXT),     TRIAL(must_stay_finite, FLAG),
};

static json_t *put_members(json_t *object, const member *members, int count, const void *from) {
    for (const member *each = members; each < members + count; each++) {
        const void *field = (const char *)from + each->offset;
        const int *length = (const int *)((const char *)from + each->count_offset);
        object = st_json_put(object, each->key,
                             each->kind == TEXT   ? st_json_path(*(const char *const *)field)
                             : each->kind == FLAG ? json_boolean(*(const bool *)field)
                             : each->kind == NUMBER
                                 ? st_json_number(*(const double *)field)
                                 : texts_to_json(*(const char *const *const *)field, *length));
    }
    return object;
}

static bool read_members(st_pool *pool, const json_t *object, const member *members, int count,
                         void *to) {
    bool read = true;
    for (const member *each = members; read && each < members + count; each++) {
        const json_t *value = json_object_get(object, each->key);
        void *field = (char *)to + each->offset;
        if (each->kind == FLAG) {
            *(bool *)field = json_is_true(value);
            continue;
        }
        read = each->kind == TEXT ? st_json_read_path(pool, value, field)
               : each->kind == NUMBER
                   ? !value || st_json_read_number(value, field)
                   : read_texts(pool, value, field, (int *)((char *)to + each->count_offset));
    }
    return read;
}

/* A candidate cannot show whether its default was asked for, or only left as it is. */
static json_t *listed_to_json(const st_space *listed) {
    json_t *knobs = json_object();
    for (st_knob knob = 0; listed && knob < ST_KNOB_COUNT; knob++) {
        if (listed->counts[knob] == 0)
            continue;
        json_t *values = json_array();
        for (int i = 0; i < listed->counts[knob]; i++)
            values = st_json_append(
                values, json_string(st_knob_format(knob, listed->values[knob][i]).text));
        knobs = st_json_put(knobs, st_knob_name(knob), values);
    }
    return knobs;
}

json_t *st_request_open(const st_setup *setup) {
    json_t *request =
        json_pack("{ss si so si sI sI}", "request", "open", "version", ST_PROTOCOL_VERSION, "seed",
                  st_json_bits(setup->workload.seed), "threads", setup->threads, "accumulate",
                  (json_int_t)(setup->accumulate ? setup->accumulate : 1), "digest_batches",
                  (json_int_t)setup->digest_batches);
    request = st_json_put(request, "listed", listed_to_json(setup->listed));
    return put_members(request, setup_members, ST_COUNT(setup_members), setup);
}

st_status st_parse_open(st_pool *pool, const json_t *request, st_setup *setup, bool *check_data,
                        st_error *error) {
    json_int_t version = json_integer_value(json_object_get(request, "version"));
    if (version != ST_PROTOCOL_VERSION)
        return ST_FAIL(error, ST_FAILED, "the runner speaks protocol %d, but was asked for %lld",
                       ST_PROTOCOL_VERSION, version);
    *setup = (st_setup){0};
    *check_data = json_is_true(json_object_get(request, "check_data"));
    if (!read_members(pool, request, setup_members, ST_COUNT(setup_members), setup) ||
        !setup->workload.model ||
        !st_json_read_bits(json_object_get(request, "seed"), &setup->workload.seed) ||
        json_unpack((json_t *)request, "{si}", "threads", &setup->threads) != 0)
        return malformed("open", error);
    setup->host_rank = (int)json_integer_value(json_object_get(request, "host_rank"));
    setup->digest_batches = json_integer_value(json_object_get(request, "digest_batches"));
    setup->device = setup->device ? setup->device : "auto";
    return ST_OK;
}

static json_t *request_with_choice(const char *kind, const st_plan_choice *choice) {
    json_t *budget =
        choice->budget_bytes == ST_NO_BUDGET ? json_null() : json_integer(choice->budget_bytes);
    return json_pack("{ss so so si}", "request", kind, choice->file ? "file" : "candidate",
                     choice->file ? json_incref((json_t *)choice->file)
                                  : st_candidate_to_json(&choice->candidate),
                     "budget_bytes", budget, "ranks", choice->ranks);
}

json_t *st_request_plan(const st_plan_choice *choice) {
    return st_json_put(request_with_choice("plan", choice), "measures",
                       json_boolean(choice->measures));
}

st_status st_parse_plan(const json_t *request, st_plan_choice *choice, st_error *error) {
    const json_t *budget = json_object_get(request, "budget_bytes");
    if (!json_is_null(budget) && !json_is_integer(budget))
        return malformed("budget_bytes", error);
    *choice = (st_plan_choice){
        .file = json_object_get(request, "file"),
        .budget_bytes = json_is_null(budget) ? ST_NO_BUDGET : json_integer_value(budget),
        .ranks = (int)json_integer_value(json_object_get(request, "ranks")),
        .measures = json_is_true(json_object_get(request, "measures")),
    };
    if (choice->file)
        return ST_OK;
    return st_candidate_from_json(json_object_get(request, "candidate"), &choice->candidate, error);
}

json_t *st_request_reference(const st_plan_choice *choice, int perturbation, bool exact) {
    return st_json_merge(request_with_choice("reference", choice),
                         json_pack("{si sb}", "perturbation", perturbation, "exact", exact));
}

json_t *st_request_probe(const st_plan_choice *choice, int64_t steps) {
    return st_json_put(request_with_choice("probe", choice), "steps", json_integer(steps));
}

json_t *st_request_quality(const st_plan_choice *choice, int64_t steps) {
    return st_json_put(request_with_choice("quality", choice), "steps", json_integer(steps));
}

st_status st_parse_counted(const json_t *request, const char *key, st_plan_choice *choice,
                           int64_t *count, st_error *error) {
    const json_t *value = json_object_get(request, key);
    *count = json_integer_value(value);
    if (!json_is_integer(value) || *count < 0 || *count > ST_MAX_STEPS)
        return malformed(key, error);
    return st_parse_plan(request, choice, error);
}

json_t *st_request_trial(const st_trial_request *request) {
    json_t *rest = json_pack("{sI sI sO* si si}", "warmup", (json_int_t)request->warmup, "steps",
                             (json_int_t)request->steps, "check", request->check, "log_level",
                             request->log_level, "trace_phases", request->trace_phases);
    return st_json_merge(request_with_choice("trial", &request->plan),
                         put_members(rest, trial_members, ST_COUNT(trial_members), request));
}

st_status st_parse_trial(st_pool *pool, const json_t *request, st_trial_request *trial,
                         st_error *error) {
    json_int_t warmup = 0;
    json_int_t steps = 0;
    if (json_unpack((json_t *)request, "{sI sI}", "warmup", &warmup, "steps", &steps) != 0 ||
        warmup < 0 || warmup > ST_MAX_STEPS || steps < 0 || steps > ST_MAX_STEPS)
        return malformed("warmup or steps", error);
    *trial = (st_trial_request){
        .warmup = warmup,
        .steps = steps,
        .check = json_object_get(request, "check"),
        .log_level = (st_log_level)json_integer_value(json_object_get(request, "log_level")),
        .trace_phases = (int)json_integer_value(json_object_get(request, "trace_phases"))};
    if (!read_members(pool, request, trial_members, ST_COUNT(trial_members), trial))
        return malformed("trial", error);
    return st_parse_plan(request, &trial->plan, error);
}
