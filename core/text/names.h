/* Names that users type: matched without regard to case, `-` and `_`, with a suggestion when
 * nothing matches. */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* The names in a table: `count` pointers to text, `stride` bytes apart. */
typedef struct {
    const char *const *first;
    int count;
    size_t stride;
} st_names;

/* For an array of rows with a `name`, and for an array of names. */
#define ST_NAMES_OF_ROWS(rows, count) ((st_names){&(rows)[0].name, count, sizeof((rows)[0])})
#define ST_NAMES(names, count) ((st_names){names, count, sizeof(const char *)})

const char *st_names_at(st_names names, int index);
bool st_names_equal(const char *a, const char *b);

/* The index of the match, or -1. */
int st_names_find(st_names names, const char *text);

/* The name within a few typing errors of `text`, or NULL. */
const char *st_names_nearest(st_names names, const char *text);

/* Writes "a, b, c". */
void st_names_join(st_names names, char *text, size_t capacity);

/* Finds `text`, or fails with: unknown <what> "text"; did you mean "a"? The choices are a, b. */
st_status st_names_parse(st_names names, const char *what, const char *text, int *index,
                         st_error *error);
