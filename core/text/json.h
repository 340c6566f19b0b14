/* Helpers for jansson, and a spelling for the values that JSON lacks. Builders return NULL when
 * memory runs out, and readers false when the value is absent or of another kind. */
#pragma once

#include "core/base/pool.h"

#include <jansson.h>

/* Any double: "nan", "inf" or "-inf" if it is not finite. */
json_t *st_json_number(double value);
bool st_json_read_number(const json_t *json, double *value);

/* A measurement for users: null if it is not finite. */
json_t *st_json_measurement(double value);

/* 64 bits, as 16 hexadecimal digits. */
json_t *st_json_bits(uint64_t bits);
bool st_json_read_bits(const json_t *json, uint64_t *bits);

/* Text to be shown. If it is not UTF-8, its bytes beyond ASCII are spelt as in \xe9. */
json_t *st_json_text(const char *text);

/* Text that must arrive unchanged, such as a path: a string, or an array of bytes if it is not
 * UTF-8. NULL travels as null, and an absent value reads as NULL. */
json_t *st_json_path(const char *path);
bool st_json_read_path(st_pool *pool, const json_t *json, const char **path);

/* These add to their first argument and return it, taking both values. If either is NULL or memory
 * runs out, they free both and return NULL, so that only the last result needs a check. */
json_t *st_json_append(json_t *array, json_t *item);
json_t *st_json_put(json_t *object, const char *key, json_t *value);
json_t *st_json_merge(json_t *object, json_t *more);

/* An object's member. One that is absent, or of another kind, reads as "", 0, NaN or false. */
const char *st_json_text_at(const json_t *object, const char *key);
int64_t st_json_integer_at(const json_t *object, const char *key);
double st_json_number_at(const json_t *object, const char *key);
bool st_json_flag_at(const json_t *object, const char *key);

/* Whether an array, which may be NULL, holds that text. */
bool st_json_lists(const json_t *texts, const char *text);
