/* Reads a length of time, as people and as Slurm write it. */
#include "core/base/pool.h"
#include "core/text/units.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum { DAY, HOUR, MINUTE, SECOND, MILLISECOND, UNIT_COUNT };

static const struct {
    double seconds;
    const char *names[5];
} units[UNIT_COUNT] = {
    [DAY] = {86400, {"d", "day", "days"}},
    [HOUR] = {3600, {"h", "hr", "hrs", "hour", "hours"}},
    [MINUTE] = {60, {"m", "min", "mins", "minute", "minutes"}},
    [SECOND] = {1, {"s", "sec", "secs", "second", "seconds"}},
    [MILLISECOND] = {1e-3, {"ms"}},
};

static int find_unit(const char *name, size_t length) {
    for (int unit = 0; unit < UNIT_COUNT; unit++)
        for (int i = 0; i < ST_COUNT(units[unit].names) && units[unit].names[i]; i++)
            if (strlen(units[unit].names[i]) == length &&
                strncasecmp(name, units[unit].names[i], length) == 0)
                return unit;
    return -1;
}

/* Numbers with ever smaller units. Only a number that stands alone may lack one, since "1h30" could
 * end in minutes or in seconds. NaN if the text is anything else. */
static double read_with_units(const char *text) {
    double seconds = 0;
    for (int previous = -1; *text;) {
        char *end;
        double number = strtod(text, &end);
        if (end == text || number < 0 || (size_t)(end - text) > strspn(text, DIGITS "+-.eE"))
            return NAN;
        const char *name = end + strspn(end, BLANKS);
        size_t length = strspn(name, LETTERS);
        int unit = !*name && previous < 0 ? SECOND : find_unit(name, length);
        if (unit <= previous)
            return NAN;
        seconds += number * units[unit].seconds;
        previous = unit;
        text = name + length + strspn(name + length, BLANKS);
    }
    return seconds;
}

/* The forms of sbatch's --time that have a "-" or a ":". NaN if the text is anything else. */
static double read_as_slurm(const char *text) {
    double fields[SECOND + 1];
    int count = 0;
    bool has_days = text[strspn(text, DIGITS)] == '-';
    for (;; text++) {
        size_t length = strspn(text, DIGITS);
        if (length == 0 || count == SECOND + has_days)
            return NAN;
        fields[count++] = strtod(text, NULL);
        text += length;
        if (*text != (has_days && count == 1 ? '-' : ':'))
            break;
    }
    if (text[strspn(text, BLANKS)])
        return NAN;
    double seconds = 0;
    int first = has_days ? DAY : SECOND + 1 - count;
    for (int i = 0; i < count; i++)
        seconds += fields[i] * units[first + i].seconds;
    return seconds;
}

st_status st_parse_seconds(const char *text, double *seconds, st_error *error) {
    const char *start = text + strspn(text, BLANKS);
    double number = read_with_units(start);
    if (isnan(number))
        number = read_as_slurm(start);
    if (!isfinite(number) || number <= 0)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "\"%.200s\" is not a duration such as 60s, 10m, 1h30m, 00:10:00 or "
                       "1-00:00:00",
                       text);
    *seconds = number;
    return ST_OK;
}
