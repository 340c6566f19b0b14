/* Parses and formats quantities. */
#include "core/text/units.h"

#include "core/base/pool.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
    const char *name;
    double factor;
} unit;

static const unit byte_units[] = {
    {"", 1},         {"B", 1},       {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30},
    {"TiB", 0x1p40}, {"K", 0x1p10},  {"M", 0x1p20},   {"G", 0x1p30},   {"T", 0x1p40},
    {"Ki", 0x1p10},  {"Mi", 0x1p20}, {"Gi", 0x1p30},  {"Ti", 0x1p40},  {"kB", 1e3},
    {"MB", 1e6},     {"GB", 1e9},    {"TB", 1e12},
};
static const unit no_units[] = {{"", 1}};

static const char *skip_blanks(const char *text) {
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* A decimal number and one of the units. strtod alone would take "nan" and "0x10" too. */
static bool parse_quantity(const char *text, const unit *units, int count, double *value) {
    text = skip_blanks(text);
    char *end;
    double number = strtod(text, &end);
    if (end == text || (size_t)(end - text) > strspn(text, "0123456789+-.eE"))
        return false;
    const char *name = skip_blanks(end);
    for (int i = 0; i < count; i++) {
        size_t length = strlen(units[i].name);
        if (strncasecmp(name, units[i].name, length) == 0 && !*skip_blanks(name + length)) {
            *value = number * units[i].factor;
            return isfinite(*value);
        }
    }
    return false;
}

st_status st_parse_integer(const char *text, int64_t low, int64_t high, int64_t *value,
                           st_error *error) {
    char *end;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    if (end == text || *skip_blanks(end))
        return ST_FAIL(error, ST_BAD_INPUT, "\"%.200s\" is not a whole number", text);
    if (errno == ERANGE || number < low || number > high)
        return ST_FAIL(error, ST_BAD_INPUT, "%.200s is out of range; give %" PRId64 " to %" PRId64,
                       text, low, high);
    *value = number;
    return ST_OK;
}

st_status st_parse_number(const char *text, double *value, st_error *error) {
    double number;
    if (!parse_quantity(text, no_units, ST_COUNT(no_units), &number))
        return ST_FAIL(error, ST_BAD_INPUT, "\"%.200s\" is not a number such as 0.5 or 1e-3", text);
    *value = number;
    return ST_OK;
}

st_status st_parse_bytes(const char *text, int64_t *bytes, st_error *error) {
    double number;
    if (!parse_quantity(text, byte_units, ST_COUNT(byte_units), &number))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "\"%.200s\" is not a size such as 1500000, 512MiB or 1.5GB", text);
    if (number < 1 || number > 0x1p60)
        return ST_FAIL(error, ST_BAD_INPUT, "%.200s is out of range; give 1 byte to 1 EiB", text);
    *bytes = llround(number);
    return ST_OK;
}

/* Three significant digits, in the largest unit that leaves at least 1. */
static st_label format_scaled(double value, double base, const char *const names[6],
                              double (*to_whole)(double)) {
    int level = 0;
    for (; fabs(value) >= base && level < 5; level++)
        value /= base;
    int decimals = level == 0 || fabs(value) >= 99.95 ? 0 : fabs(value) >= 9.995 ? 1 : 2;
    double scale = pow(10, decimals);
    st_label label;
    snprintf(label.text, sizeof label.text, "%.*f%s", decimals, to_whole(value * scale) / scale,
             names[level]);
    return label;
}

static const char *const binary_names[] = {" B", " KiB", " MiB", " GiB", " TiB", " PiB"};

st_label st_format_bytes(int64_t bytes) {
    return format_scaled((double)bytes, 1024, binary_names, round);
}

st_label st_format_bytes_up(int64_t bytes) {
    return format_scaled((double)bytes, 1024, binary_names, ceil);
}

st_label st_format_count(double count) {
    static const char *const names[] = {"", " k", " M", " G", " T", " P"};
    return format_scaled(count, 1000, names, round);
}

st_label st_format_seconds(double seconds) {
    st_label label;
    int whole = (int)fmin(round(seconds), 1e9);
    if (seconds < 9.95)
        snprintf(label.text, sizeof label.text, "%.1f s", seconds);
    else if (whole < 60)
        snprintf(label.text, sizeof label.text, "%d s", whole);
    else if (whole < 3600)
        snprintf(label.text, sizeof label.text, "%d min %02d s", whole / 60, whole % 60);
    else
        snprintf(label.text, sizeof label.text, "%d h %02d min", whole / 3600, whole / 60 % 60);
    return label;
}
