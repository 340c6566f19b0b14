/* Tables that say which keys a JSON object may have, of what kind, and with what defaults. */
#pragma once

#include "core/base/error.h"

#include <jansson.h>
#include <stdbool.h>

typedef enum {
    ST_KEY_TEXT,
    ST_KEY_COUNT,  /* a number from 0, which is rounded up to a whole one */
    ST_KEY_AMOUNT, /* a number from 0 */
    ST_KEY_NUMBER, /* any, also "nan", "inf" and "-inf" */
    ST_KEY_FLAG,
    ST_KEY_OBJECT,
    ST_KEY_LIST,
    ST_KEY_TEXTS,
    ST_KEY_DIGEST, /* a text, or the whole number that stands for it */

    /* Added to a kind, for a key that the protocol gained later. A runner may have used its name
     * for something else, so a value of another kind counts as left out. */
    ST_KEY_LENIENT = 1 << 8,
} st_key_kind;

/* A table of them ends in `{0}`. */
typedef struct {
    const char *name;
    st_key_kind kind;
    const char *usual; /* the default, as JSON; NULL if the key is required */
} st_key;

/* Checks the object's keys and fills in the defaults. Fails with ST_CRASHED, naming the key. */
st_status st_keys_apply(json_t *object, const st_key *keys, st_error *error);

/* Whether it is a list of so many values of that kind. */
bool st_keys_is_row(const json_t *row, size_t length, st_key_kind kind);

/* A member, or NULL if it is left out or null. */
json_t *st_key_given(const json_t *object, const char *name);

/* These take the value. The second leaves a member that is given as it is. */
st_status st_key_set(json_t *object, const char *name, json_t *value, st_error *error);
st_status st_key_set_usual(json_t *object, const char *name, json_t *value, st_error *error);
