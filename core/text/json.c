/* Numbers, hashes and texts as JSON values. */
#include "core/text/json.h"

#include "core/text/utf8.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HASH_DIGITS = 16 };

json_t *st_json_number(double value) {
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
}

bool st_json_read_number(const json_t *json, double *value) {
    const char *text = json_string_value(json);
    if (json_is_number(json))
        *value = json_number_value(json);
    else if (text && (!strcmp(text, "nan") || !strcmp(text, "inf") || !strcmp(text, "-inf")))
        *value = strtod(text, NULL);
    else
        return false;
    return true;
}

json_t *st_json_measurement(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *st_json_bits(uint64_t bits) {
    return json_sprintf("%016" PRIx64, bits);
}

bool st_json_read_bits(const json_t *json, uint64_t *bits) {
    const char *text = json_string_value(json);
    if (!text || strspn(text, "0123456789abcdefABCDEF") != HASH_DIGITS || text[HASH_DIGITS])
        return false;
    *bits = strtoull(text, NULL, 16);
    return true;
}

json_t *st_json_text(const char *text) {
    st_pool scratch = {0};
    json_t *json = json_string(st_text_to_utf8(&scratch, text));
    st_pool_release(&scratch);
    return json;
}

json_t *st_json_path(const char *path) {
    json_t *json = path ? json_string(path) : json_null();
    if (json || !path)
        return json;
    json = json_array();
    for (const char *byte = path; *byte; byte++)
        json = st_json_append(json, json_integer((unsigned char)*byte));
    return json;
}

bool st_json_read_path(st_pool *pool, const json_t *json, const char **path) {
    if (!json_is_array(json)) {
        *path = json_string_value(json);
        return *path || !json || json_is_null(json);
    }
    char *bytes = ST_NEW(pool, char, (int64_t)json_array_size(json) + 1);
    for (size_t i = 0; bytes && i < json_array_size(json); i++) {
        json_int_t byte = json_integer_value(json_array_get(json, i));
        if (byte < 1 || byte > UCHAR_MAX)
            return false;
        bytes[i] = (char)byte;
    }
    *path = bytes;
    return bytes != NULL;
}

json_t *st_json_append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *st_json_put(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *st_json_merge(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

const char *st_json_text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int64_t st_json_integer_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

double st_json_number_at(const json_t *object, const char *key) {
    double value = NAN;
    st_json_read_number(json_object_get(object, key), &value);
    return value;
}

bool st_json_flag_at(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

bool st_json_lists(const json_t *texts, const char *text) {
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *each = json_string_value(json_array_get(texts, i));
        if (each && strcmp(each, text) == 0)
            return true;
    }
    return false;
}
