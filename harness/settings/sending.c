/* Each kind of setting, to and from JSON. */
#include "harness/settings/sending.h"

#include "core/text/json.h"
#include "core/text/utf8.h"
#include "harness/protocol/protocol.h"
#include "harness/settings/framework.h"
#include "harness/settings/values.h"

#include <math.h>

static json_t *texts_to_json(st_globs texts) {
    json_t *list = json_array();
    for (int i = 0; i < texts.count; i++)
        list = st_json_append(list, st_json_path(texts.patterns[i]));
    return list;
}

static bool texts_from_json(st_pool *pool, const json_t *list, const char *const **texts,
                            int *count) {
    *count = (int)json_array_size(list);
    const char **read = ST_NEW(pool, const char *, *count);
    for (int i = 0; read && i < *count; i++)
        if (!st_json_read_path(pool, json_array_get(list, (size_t)i), &read[i]))
            return false;
    *texts = read;
    return read != NULL;
}

/* A number that is unset is null. */
static json_t *to_json(const st_settings *settings, const st_setting *row) {
    switch (row->kind) {
    case ST_SWITCH:
        return json_boolean(ST_SETTING(const bool, settings, row));
    case ST_TEXT:
    case ST_WORD:
    case ST_NUMERAL:
        return st_json_path(ST_SETTING(const char *const, settings, row));
    case ST_CHOICE:
        return json_string(st_names_at(row->choices(), ST_SETTING(const int, settings, row)));
    case ST_INTEGER: {
        int64_t value = ST_SETTING(const int64_t, settings, row);
        return row->unset != 0 && value == (int64_t)row->unset ? json_null() : json_integer(value);
    }
    case ST_PHASES:
        return json_integer(ST_SETTING(const int, settings, row));
    case ST_PATTERNS:
        return texts_to_json(ST_SETTING(const st_globs, settings, row));
    case ST_DIMS:
        return texts_to_json((st_globs){settings->workload.dims, settings->workload.dim_count});
    default: {
        double value = ST_SETTING(const double, settings, row);
        return isnan(value) ? json_null() : json_real(value);
    }
    }
}

static bool from_json(st_settings *settings, const st_setting *row, const json_t *value) {
    void *field = &ST_SETTING(char, settings, row);
    st_workload_spec *spec = &settings->workload;
    switch (row->kind) {
    case ST_SWITCH:
        *(bool *)field = json_is_true(value);
        return true;
    case ST_TEXT:
    case ST_WORD:
    case ST_NUMERAL:
        return st_json_read_path(settings->pool, value, field);
    case ST_CHOICE:
        *(int *)field =
            json_is_string(value) ? st_names_find(row->choices(), json_string_value(value)) : -1;
        return *(int *)field >= 0;
    case ST_INTEGER:
        *(int64_t *)field = json_integer_value(value);
        return json_is_integer(value) || st_json_read_bits(value, field);
    case ST_PHASES:
        *(int *)field = (int)json_integer_value(value);
        return true;
    case ST_PATTERNS:
        return texts_from_json(settings->pool, value, &((st_globs *)field)->patterns,
                               &((st_globs *)field)->count);
    case ST_DIMS:
        return texts_from_json(settings->pool, value, &spec->dims, &spec->dim_count);
    default:
        return st_json_read_number(value, field);
    }
}

json_t *st_settings_to_json(const st_settings *settings, int trait) {
    json_t *object = json_object();
    ST_EACH_SETTING (row) {
        if (row->traits & trait)
            object = st_json_put(object, row->key, to_json(settings, row));
    }
    return object;
}

/* "--lr 0.01". NULL when memory runs out. */
static json_t *to_option(st_pool *pool, const st_setting *row, const json_t *value) {
    const char *words[] = {row->name, NULL};
    if (json_is_integer(value))
        words[1] = st_pool_format(pool, "%lld", json_integer_value(value));
    else if (json_is_real(value))
        words[1] = st_pool_format(pool, "%.15g", json_real_value(value));
    else if (row->value)
        st_json_read_path(pool, value, &words[1]);
    return row->value && !words[1] ? NULL
                                   : json_string(st_text_quote(pool, words, row->value ? 2 : 1));
}

json_t *st_settings_to_options(const st_settings *settings, int traits) {
    st_pool pool = {0};
    st_settings usual;
    json_t *options = st_settings_begin(&pool, settings->command, &usual, &(st_error){0}) == ST_OK
                          ? json_array()
                          : NULL;
    usual.python = settings->python ? st_default_python() : NULL;
    ST_EACH_SETTING (row) {
        if (!options || !(row->traits & traits))
            continue;
        json_t *value = to_json(settings, row), *before = to_json(&usual, row);
        bool is_list = row->kind == ST_PATTERNS || row->kind == ST_DIMS;
        size_t count = !value ? 1 : is_list ? json_array_size(value) : !json_equal(value, before);
        for (size_t i = 0; i < count; i++)
            options = st_json_append(
                options,
                value ? to_option(&pool, row, is_list ? json_array_get(value, i) : value) : NULL);
        json_decref(value);
        json_decref(before);
    }
    st_pool_release(&pool);
    return options;
}

/* A seed may be too long for the numbers of some languages. And a candidate cannot show whether its
 * default was asked for, or only left as it is. */
json_t *st_settings_to_request(const st_settings *settings, const char *kind) {
    return st_json_merge(st_settings_to_json(settings, ST_SENT),
                         json_pack("{ss si so so}", "request", kind, "version", ST_PROTOCOL_VERSION,
                                   "seed", st_json_bits(settings->workload.seed), "listed",
                                   st_space_to_json(&settings->listed)));
}

st_status st_settings_from_request(st_pool *pool, const json_t *request, st_settings *settings,
                                   st_error *error) {
    ST_TRY(st_settings_begin(pool, 0, settings, error));
    ST_EACH_SETTING (row) {
        const json_t *value = row->traits & ST_SENT ? json_object_get(request, row->key) : NULL;
        if (value && !json_is_null(value) && !from_json(settings, row, value))
            return ST_FAIL(error, ST_FAILED, "the runner cannot read the \"%s\" of its request",
                           row->key);
    }
    return ST_OK;
}
