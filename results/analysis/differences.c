/* Compares two runs' devices, libraries, models and settings. */
#include "results/analysis/differences.h"

#include "core/text/json.h"
#include "results/columns.h"

#include <stdlib.h>

/* Adds a sentence if the values differ. Either may be absent. */
static json_t *note(json_t *notes, const char *owner, const char *what, const json_t *before,
                    const json_t *after) {
    if (before == after || json_equal(before, after))
        return notes;
    char *was = json_dumps(before, JSON_ENCODE_ANY), *is = json_dumps(after, JSON_ENCODE_ANY);
    notes = st_json_append(notes, json_sprintf("%s%s%s: was %s, is now %s", owner ? owner : "",
                                               owner ? ": " : "", what, was ? was : "not set",
                                               is ? is : "not set"));
    free(was);
    free(is);
    return notes;
}

/* The distinct values of a column of /ranks/; a lone one by itself. */
static json_t *of_ranks(const st_results *results, const char *column) {
    json_t *values = json_array();
    for (int32_t i = 0; i < results->ranks.count; i++) {
        json_t *row = st_row_to_json(&st_rank_table, &results->ranks.items[i]);
        size_t known = 0;
        while (known < json_array_size(values) &&
               !json_equal(json_array_get(values, known), json_object_get(row, column)))
            known++;
        if (known == json_array_size(values))
            json_array_append(values, json_object_get(row, column));
        json_decref(row);
    }
    json_t *result = json_incref(json_array_size(values) == 1 ? json_array_get(values, 0) : values);
    json_decref(values);
    return result;
}

static json_t *note_workload(json_t *notes, const json_t *before, const json_t *after) {
    static const char *const keys[] = {"fingerprint", "options", "budgets"};
    const char *name = json_string_value(json_object_get(before, "name")), *knob;
    for (int i = 0; i < ST_COUNT(keys); i++)
        notes = note(notes, name, keys[i], json_object_get(before, keys[i]),
                     json_object_get(after, keys[i]));
    json_t *values;
    json_object_foreach (json_object_get(before, "knobs"), knob, values) {
        const json_t *now = json_object_get(json_object_get(after, "knobs"), knob);
        notes = now ? note(notes, name, knob, values, now) : notes; /* releases add knobs */
    }
    return notes;
}

static bool agree_on(const json_t *a, const json_t *b, const char *key) {
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static json_t *note_settings(json_t *notes, const json_t *before, const json_t *after) {
    static const char *const keys[] = {"runner", "runner_command", "runner_digest",
                                       "search", "objective",      "warmup",
                                       "steps",  "ranks_per_trial"};
    for (int i = 0; i < ST_COUNT(keys); i++)
        notes = note(notes, NULL, keys[i], json_object_get(before, keys[i]),
                     json_object_get(after, keys[i]));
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

/* Takes both values. */
static json_t *note_new(json_t *notes, const char *what, json_t *before, json_t *after) {
    notes = note(notes, NULL, what, before, after);
    json_decref(before);
    json_decref(after);
    return notes;
}

json_t *st_run_differences(const st_results *before, const st_results *after) {
    static const char *const columns[] = {"device", "threads", "libraries", "mpi"};
    json_t *notes = json_array();
    for (int i = 0; i < ST_COUNT(columns); i++)
        notes =
            note_new(notes, columns[i], of_ranks(before, columns[i]), of_ranks(after, columns[i]));
    notes = note_new(notes, "ranks", count_ranks(before), count_ranks(after));
    notes = note_new(notes, "version", json_string(before->run.version),
                     json_string(after->run.version));
    json_t *old = json_loads(before->run.settings, 0, NULL),
           *now = json_loads(after->run.settings, 0, NULL);
    notes = note_settings(notes, old, now);
    json_decref(old);
    json_decref(now);
    if (!before->complete)
        notes = st_json_append(notes, json_string("the old run is unfinished"));
    if (!after->complete)
        notes = st_json_append(notes, json_string("the new run is unfinished"));
    return notes;
}
