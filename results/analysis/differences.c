/* Compares two runs' devices, libraries, models and settings. */
#include "results/analysis/differences.h"

#include "core/text/json.h"
#include "core/text/json_io.h"
#include "results/columns.h"

/* What a difference means for the comparison, and what to do about it. */
static const char TESTED[] = "if that is not the change under test, undo it and record again";
static const char UNLIKE[] = "the times are not of the same work, so record both runs alike";
static const char UNMATCHED[] = "only what both runs timed is compared, so give both the same";
static const char TIMED_UNLIKE[] = "that alone can move the times, so record both runs alike";

typedef struct {
    const char *key, *advice;
    const char *hashed; /* if the value is a hash, which would tell nothing: what it is of */
} topic;

static const char *describe(st_pool *pool, const json_t *value) {
    return value && !json_is_null(value) ? st_json_print(pool, value, JSON_ENCODE_ANY) : "not set";
}

/* Adds a sentence if the values differ. Either may be absent. */
static json_t *note(json_t *notes, const char *owner, topic about, const json_t *before,
                    const json_t *after) {
    if (json_equal(before ? before : json_null(), after ? after : json_null()))
        return notes;
    st_pool scratch = {0};
    const char *was = describe(&scratch, before), *is = describe(&scratch, after);
    const char *fact = about.hashed ? st_pool_format(&scratch, "%s changed", about.hashed)
                       : was && is
                           ? st_pool_format(&scratch, "%s: was %s, is now %s", about.key, was, is)
                           : NULL;
    notes = st_json_append(notes, fact ? json_sprintf("%s%s%s; %s", owner ? owner : "",
                                                      owner ? ": " : "", fact, about.advice)
                                       : NULL);
    st_pool_release(&scratch);
    return notes;
}

static json_t *note_member(json_t *notes, const char *owner, topic about, const json_t *before,
                           const json_t *after) {
    return note(notes, owner, about, json_object_get(before, about.key),
                json_object_get(after, about.key));
}

/* The distinct values of a column of /ranks/; a lone one by itself. NULL when memory runs out. */
static json_t *of_ranks(const st_results *results, const char *column) {
    json_t *values = json_array();
    for (int32_t i = 0; i < results->ranks.count; i++) {
        json_t *row = st_row_to_json(&st_rank_table, &results->ranks.items[i]);
        size_t known = 0;
        while (known < json_array_size(values) &&
               !json_equal(json_array_get(values, known), json_object_get(row, column)))
            known++;
        if (known == json_array_size(values))
            values = st_json_append(values, json_incref(json_object_get(row, column)));
        json_decref(row);
    }
    json_t *result = json_incref(json_array_size(values) == 1 ? json_array_get(values, 0) : values);
    json_decref(values);
    return result;
}

static json_t *note_workload(json_t *notes, const json_t *before, const json_t *after) {
    static const topic topics[] = {{"fingerprint", TESTED, "the model"},
                                   {"options", .advice = UNLIKE},
                                   {"budgets", .advice = UNMATCHED}};
    const char *name = json_string_value(json_object_get(before, "name")), *knob;
    for (int i = 0; i < ST_COUNT(topics); i++)
        notes = note_member(notes, name, topics[i], before, after);
    json_t *values;
    json_object_foreach (json_object_get(before, "knobs"), knob, values) {
        const json_t *now = json_object_get(json_object_get(after, "knobs"), knob);
        if (now) /* releases add knobs */
            notes = note(notes, name, (topic){knob, .advice = UNMATCHED}, values, now);
    }
    return notes;
}

static bool agree_on(const json_t *a, const json_t *b, const char *key) {
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static json_t *note_settings(json_t *notes, const json_t *before, const json_t *after) {
    static const topic topics[] = {
        {"runner", .advice = TESTED},          {"runner_command", .advice = TESTED},
        {"search", .advice = TIMED_UNLIKE},    {"objective", .advice = UNMATCHED},
        {"warmup", .advice = TIMED_UNLIKE},    {"steps", .advice = TIMED_UNLIKE},
        {"ranks_per_trial", .advice = UNLIKE},
    };
    for (int i = 0; i < ST_COUNT(topics); i++)
        notes = note_member(notes, NULL, topics[i], before, after);
    /* Files of the first release have no digest. */
    if (agree_on(before, after, "runner_command") && json_object_get(before, "runner_digest") &&
        json_object_get(after, "runner_digest"))
        notes = note_member(
            notes, NULL, (topic){"runner_digest", TESTED, "a hidden word of the runner's command"},
            before, after);
    const json_t *old = json_object_get(before, "workloads"),
                 *now = json_object_get(after, "workloads");
    for (size_t i = 0; i < json_array_size(old); i++) {
        for (size_t j = 0; j < json_array_size(now); j++) {
            const json_t *a = json_array_get(old, i), *b = json_array_get(now, j);
            if (agree_on(a, b, "name") && agree_on(a, b, "batch"))
                notes = note_workload(notes, a, b);
        }
    }
    return notes;
}

static json_t *count_ranks(const st_results *results) {
    int64_t count = 0;
    for (int32_t i = 0; i < results->ranks.count; i++)
        count += results->ranks.items[i].attempt == results->ranks.items[0].attempt;
    return json_integer(count);
}

/* Takes both values, which are NULL if memory ran out. */
static json_t *note_new(json_t *notes, topic about, json_t *before, json_t *after) {
    notes = before && after ? note(notes, NULL, about, before, after) : st_json_append(notes, NULL);
    json_decref(before);
    json_decref(after);
    return notes;
}

static json_t *note_unfinished(json_t *notes, const st_results *results, const char *name) {
    if (results->complete)
        return notes;
    return st_json_append(notes,
                          json_sprintf("the %s run is unfinished, so candidates may be missing; "
                                       "let it end, or continue it with tune --resume",
                                       name));
}

json_t *st_run_differences(const st_results *before, const st_results *after) {
    static const char *const columns[] = {"device", "threads", "libraries", "mpi"};
    json_t *notes = json_array();
    for (int i = 0; i < ST_COUNT(columns); i++)
        notes = note_new(notes, (topic){columns[i], .advice = TESTED}, of_ranks(before, columns[i]),
                         of_ranks(after, columns[i]));
    notes = note_new(notes, (topic){"ranks", .advice = TIMED_UNLIKE}, count_ranks(before),
                     count_ranks(after));
    notes = note_new(notes, (topic){"version", .advice = TESTED}, json_string(before->run.version),
                     json_string(after->run.version));
    json_t *old, *now = NULL;
    bool parsed =
        st_json_parse(before->run.settings, &old) && st_json_parse(after->run.settings, &now);
    notes = parsed ? note_settings(notes, old, now) : st_json_append(notes, NULL);
    json_decref(old);
    json_decref(now);
    return note_unfinished(note_unfinished(notes, before, "old"), after, "new");
}
