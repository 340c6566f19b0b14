/* Numbers, sizes and durations, as users type and read them. Parsers take the whole text, apart
 * from surrounding blanks, or fail with ST_BAD_INPUT; the caller adds the option's name. */
#pragma once

#include "core/base/error.h"

#include <stdint.h>

st_status st_parse_integer(const char *text, int64_t low, int64_t high, int64_t *value,
                           st_error *error);

/* A finite decimal number. */
st_status st_parse_number(const char *text, double *value, st_error *error);

/* "1500000", "512MiB", "1.5 GB". K, M, G and T alone are binary, as in Slurm. */
st_status st_parse_bytes(const char *text, int64_t *bytes, st_error *error);

/* "90" (seconds), "500ms", "1.5h", "1h30m", "2 hours", or in Slurm's forms: "10:00" (minutes and
 * seconds), "00:10:00", "1-12" (days and hours), "1-12:30", "1-00:00:00". Above zero. */
st_status st_parse_seconds(const char *text, double *seconds, st_error *error);

/* The ending of a noun that follows this number. */
static inline const char *st_plural(int64_t count) {
    return count == 1 ? "" : "s";
}

/* Returned by value, so that `st_format_bytes(n).text` can be an argument of printf. */
typedef struct {
    char text[32];
} st_label;

st_label st_format_bytes(int64_t bytes);    /* "141 MiB", "1.50 GiB" */
st_label st_format_bytes_up(int64_t bytes); /* never less than `bytes`: for a budget to retype */
st_label st_format_count(double count);     /* "11.7 M", "164 G" */
st_label st_format_seconds(double seconds); /* "0.4 s", "3 min 20 s", "2 h 05 min" */
