/* Holds JSON values to their kinds. */
#include "harness/protocol/keys.h"

#include "core/text/json.h"

#include <math.h>

static const char *const kind_names[] = {
    [ST_KEY_TEXT] = "text",
    [ST_KEY_COUNT] = "a number from 0",
    [ST_KEY_AMOUNT] = "a number from 0",
    [ST_KEY_NUMBER] = "a number",
    [ST_KEY_FLAG] = "true or false",
    [ST_KEY_OBJECT] = "an object",
    [ST_KEY_LIST] = "a list",
    [ST_KEY_TEXTS] = "a list of texts",
    [ST_KEY_DIGEST] = "text",
};

static bool is_of_kind(const json_t *value, st_key_kind kind) {
    switch (kind) {
    case ST_KEY_TEXT:
        return json_is_string(value);
    case ST_KEY_COUNT:
    case ST_KEY_AMOUNT:
        return json_is_number(value) && json_number_value(value) >= 0 &&
               (kind == ST_KEY_AMOUNT || json_number_value(value) < 0x1p63);
    case ST_KEY_NUMBER:
        return st_json_read_number(value, &(double){0});
    case ST_KEY_FLAG:
        return json_is_boolean(value);
    case ST_KEY_OBJECT:
        return json_is_object(value);
    case ST_KEY_DIGEST:
        return json_is_string(value) || json_is_integer(value);
    default:
        for (size_t i = 0; kind == ST_KEY_TEXTS && i < json_array_size(value); i++)
            if (!json_is_string(json_array_get(value, i)))
                return false;
        return json_is_array(value);
    }
}

json_t *st_key_given(const json_t *object, const char *name) {
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

st_status st_key_set(json_t *object, const char *name, json_t *value, st_error *error) {
    return json_object_set_new(object, name, value) == 0 ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_status st_key_set_usual(json_t *object, const char *name, json_t *value, st_error *error) {
    if (!st_key_given(object, name))
        return st_key_set(object, name, value, error);
    json_decref(value);
    return ST_OK;
}

st_status st_keys_apply(json_t *object, const st_key *keys, st_error *error) {
    for (const st_key *each = keys; each->name; each++) {
        const json_t *value = st_key_given(object, each->name);
        st_key_kind kind = each->kind & ~ST_KEY_LENIENT;
        if (value && kind != each->kind && !is_of_kind(value, kind))
            value = NULL;
        if (!value && !each->usual)
            return ST_FAIL(error, ST_CRASHED, "\"%s\" is missing", each->name);
        if (value && !is_of_kind(value, kind))
            return ST_FAIL(error, ST_CRASHED, "\"%s\" is not %s", each->name, kind_names[kind]);
        if (!value)
            ST_TRY(st_key_set(object, each->name, json_loads(each->usual, JSON_DECODE_ANY, NULL),
                              error));
        else if (kind == ST_KEY_COUNT && json_is_real(value))
            ST_TRY(st_key_set(object, each->name,
                              json_integer((json_int_t)ceil(json_real_value(value))), error));
    }
    return ST_OK;
}

bool st_keys_is_row(const json_t *row, size_t length, st_key_kind kind) {
    for (size_t i = 0; i < length; i++)
        if (!is_of_kind(json_array_get(row, i), kind))
            return false;
    return json_is_array(row) && json_array_size(row) == length;
}
