/* Compares two runs' devices, libraries, models and settings. */
#include "results/analysis/differences.h"

#include "core/text/json.h"
#include "core/text/json_io.h"
#include "results/columns.h"

/* Adds a sentence if the values differ. Either may be absent. */
static json_t *note(json_t *notes, const char *owner, const char *what, const json_t *before,
                    const json_t *after) {
    if (before == after || json_equal(before, after))
        return notes;
    st_pool scratch = {0};
    const char *was = before ? st_json_print(&scratch, before, JSON_ENCODE_ANY) : "not set";
    const char *is = after ? st_json_print(&scratch, after, JSON_ENCODE_ANY) : "not set";
    notes = st_json_append(notes,
                           was && is ? json_sprintf("%s%s%s: was %s, is now %s", owner ? owner : "",
                                                    owner ? ": " : "", what, was, is)
                                     : NULL);
    st_pool_release(&scratch);
    return notes;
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

/* Takes both values, which are NULL if memory ran out. */
static json_t *note_new(json_t *notes, const char *what, json_t *before, json_t *after) {
    notes = before && after ? note(notes, NULL, what, before, after) : st_json_append(notes, NULL);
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
    json_t *old, *now = NULL;
    bool parsed =
        st_json_parse(before->run.settings, &old) && st_json_parse(after->run.settings, &now);
    notes = parsed ? note_settings(notes, old, now) : st_json_append(notes, NULL);
    json_decref(old);
    json_decref(now);
    if (!before->complete)
        notes = st_json_append(notes, json_string("the old run is unfinished"));
    if (!after->complete)
        notes = st_json_append(notes, json_string("the new run is unfinished"));
    return notes;
}
