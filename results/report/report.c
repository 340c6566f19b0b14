/* Gathers the page's data as JSON, and puts it into the template. */
#include "results/report/report.h"

#include "core/text/json.h"
#include "core/text/json_io.h"
#include "results/analysis/by_rank.h"
#include "results/analysis/curve.h"
#include "results/analysis/overview.h"
#include "results/columns.h"

#include <string.h>

#define DATA_MARK "@data@"

/* Gives the object's values as a row, in the order of `places`, which maps each name to its place
 * and gains those that are new. Names would otherwise be most of a large page. */
static json_t *to_row(json_t *places, json_t *object) {
    json_t *row = object ? json_array() : NULL, *value;
    const char *name;
    json_object_foreach (object, name, value)
        if (!json_object_get(places, name) &&
            json_object_set_new(places, name, json_integer((json_int_t)json_object_size(places)))) {
            json_decref(row);
            return NULL;
        }
    json_object_foreach (places, name, value) {
        json_t *member = json_object_get(object, name);
        row = st_json_append(row, member ? json_incref(member) : json_null());
    }
    return row;
}

static json_t *describe_trials(const st_results *results) {
    json_t *columns = json_object(), *knobs = json_object(), *rows = json_array();
    for (int32_t i = 0; rows && i < results->trials.count; i++) {
        json_t *trial = st_row_to_json(&st_trial_table, &results->trials.items[i]);
        trial = st_json_put(trial, "candidate", to_row(knobs, json_object_get(trial, "candidate")));
        rows = st_json_append(rows, to_row(columns, trial));
        json_decref(trial);
    }
    return json_pack("{so so so}", "columns", columns, "knobs", knobs, "rows", rows);
}

/* Of the best trials whose plans have one. */
static json_t *describe_profiles(const st_results *results) {
    json_t *profiles = json_array();
    for (int32_t i = 0; i < results->trials.count; i++) {
        const st_trial_row *trial = &results->trials.items[i];
        const char *text = trial->best ? st_results_find_plan(results, trial->id) : NULL;
        json_t *plan = NULL;
        if (text && !st_json_parse(text, &plan))
            return st_json_append(profiles, NULL);
        json_t *profile = json_object_get(plan, "memory_profile");
        if (profile)
            profiles = st_json_append(
                profiles, json_pack("{sI sO}", "trial", (json_int_t)trial->id, "profile", profile));
        json_decref(plan);
    }
    return profiles;
}

/* Of the leaders of each workload and budget, since many ranks would make a large page. Several may
 * have the same samples, which are given once. */
static json_t *describe_by_rank(st_pool *pool, const st_results *results) {
    enum { LEADERS = 6 };
    st_curve curve;
    ST_LIST(int64_t) sources = {0};
    json_t *rows = st_curve_make(pool, results, &curve) ? json_array() : NULL;
    for (int32_t i = 0; rows && i < curve.count * LEADERS; i++) {
        const st_curve_point *point = &curve.items[i / LEADERS];
        const st_trial_row *trial = i % LEADERS < point->count ? &point->trials[i % LEADERS] : NULL;
        bool is_new = trial && trial->status == ST_STATUS_OK && trial->ranks > 1;
        for (int32_t k = 0; is_new && k < sources.count; k++)
            is_new = sources.items[k] != st_original_of(trial);
        if (!is_new)
            continue;
        json_t *own = st_trial_by_rank_to_json(results, trial);
        if (json_array_extend(rows, own) != 0 || !ST_PUSH(pool, &sources, st_original_of(trial)))
            rows = st_json_append(rows, NULL);
        json_decref(own);
    }
    return rows;
}

static json_t *describe_flow(st_pool *pool, const st_flow_row *row) {
    st_texts warnings = {0};
    st_error error;
    if (st_flow_diagnose(pool, &row->flow, &warnings, &error) != ST_OK)
        return NULL;
    json_t *sentences = json_array();
    for (int32_t i = 0; i < warnings.count; i++)
        sentences = st_json_append(sentences, st_json_text(warnings.items[i]));
    return st_json_merge(
        st_flow_to_json(&row->flow),
        json_pack("{so so}", "workload", st_json_text(row->workload), "warnings", sentences));
}

static json_t *describe_results(st_pool *pool, const st_results *results) {
    json_t *ranks = json_array(), *flows = json_array();
    for (int32_t i = 0; i < results->ranks.count; i++)
        ranks = st_json_append(ranks, st_row_to_json(&st_rank_table, &results->ranks.items[i]));
    for (int32_t i = 0; i < results->flows.count; i++)
        flows = st_json_append(flows, describe_flow(pool, &results->flows.items[i]));
    /* clang-format off */
    return json_pack("{sb so so so so so so so so}",
        "complete", results->complete,
        "run", st_row_to_json(&st_run_table, &results->run),
        "ranks", ranks,
        "trials", describe_trials(results),
        "baselines", st_baselines_to_json(results),
        "curve", st_curve_to_json(results),
        "profiles", describe_profiles(results),
        "by_rank", describe_by_rank(pool, results),
        "flows", flows);
    /* clang-format on */
}

/* Only "<" can end a script element or open a comment in it, and in JSON it stands in strings. */
static char *escape_for_script(st_pool *pool, const char *json) {
    static const char escape[] = "\\u003c";
    int64_t length = 0;
    for (const char *at = json; *at; at++)
        length += *at == '<' ? (int64_t)strlen(escape) : 1;
    char *text = ST_NEW(pool, char, length + 1), *end = text;
    for (const char *at = json; text && *at; at++)
        if (*at == '<')
            end = stpcpy(end, escape);
        else
            *end++ = *at;
    return text;
}

char *st_report_page(st_pool *pool, const st_results *results, json_t *guide) {
    json_t *data = st_json_merge(describe_results(pool, results), guide);
    const char *json = st_json_print(pool, data, JSON_COMPACT | JSON_REAL_PRECISION(9));
    json_decref(data);
    const char *escaped = json ? escape_for_script(pool, json) : NULL;
    const char *template = (const char *)st_report_template, *mark = strstr(template, DATA_MARK);
    return escaped ? st_pool_format(pool, "%.*s%s%s", (int)(mark - template), template, escaped,
                                    mark + strlen(DATA_MARK))
                   : NULL;
}
