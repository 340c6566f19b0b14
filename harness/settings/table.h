/* The table of settings. The command line, --help, the man page, completion, suite files, what a
 * runner is sent, what the results store and what --resume compares all follow from it. */
#pragma once

#include "harness/settings/settings.h"

/* How a value is typed, and so the type of its field. */
typedef enum {
    ST_SWITCH,   /* bool */
    ST_TEXT,     /* const char * */
    ST_WORD,     /* const char *: one of `choices`, as that spells it */
    ST_NUMERAL,  /* const char *: a whole number from `low` to `high` */
    ST_CHOICE,   /* int or an enum: the index of one of `choices` */
    ST_INTEGER,  /* int64_t: from `low` to `high` */
    ST_POSITIVE, /* double: above 0 */
    ST_AMOUNT,   /* double: from 0, and to `high` if that is set */
    ST_SHARE,    /* double: "2%" or "0.02". Without the sign, at most any `high` */
    ST_SECONDS,  /* double: "90s" or "1h30m", at least `low` */
    ST_PATTERNS, /* st_globs, which add up */
    ST_PHASES,   /* int: a set of phases */
    ST_COUNTS,   /* st_counts: "1,8,64", each from `low` to `high`; ascending, without repeats */
    /* These are lists of their own in `st_settings`. */
    ST_BUDGETS,
    ST_KNOBS,
    ST_DIMS,
} st_setting_kind;

/* A setting's traits, as bits of a set. */
enum {
    ST_OF_WORKLOAD = 1 << 0, /* a workload of a suite file may have its key */
    ST_OF_SUITE = 1 << 1,    /* the top of a suite file may */
    ST_IS_PATH = 1 << 2,     /* there, it counts from the file's folder */
    ST_SENT = 1 << 3,        /* a runner gets it, under its key, in `open` */
    ST_NOT_FOR_TORCH = 1 << 4,
    ST_NOT_FOR_RUNNER = 1 << 5,
    /* The results store these. --resume refuses a change in the first two. */
    ST_FIXED = 1 << 6,    /* under its key */
    ST_SHAPES = 1 << 7,   /* as typed, among a workload's "options" and "arguments" */
    ST_REPEATED = 1 << 8, /* as typed, among its "arguments" alone */
    ST_IS_OUTPUT = 1 << 9,
    ST_NEEDS_TORCH = 1 << 10,
    ST_NOT_FOR_HF = 1 << 11,
};

typedef struct st_setting {
    const char *name;  /* "--budget" */
    const char *value; /* "SIZE"; NULL for a switch */
    int commands;      /* that take it: ST_FOR_... None, if it is only for suite files */
    const char *help;
    st_setting_kind kind;
    size_t offset; /* of its field */
    const char *key;
    int traits;
    char letter;       /* of the short form, or 0 */
    const char *usual; /* the default, as it would be typed. Help shows it */
    double unset;      /* without one: what a number's field holds until it is given */
    int64_t low, high;
    st_names (*choices)(void);
    const char *what;  /* for messages: what a choice is, or what a share is of */
    const char *reads; /* if it names an input: what that is, as in "the data file" */
} st_setting;

/* An option that means different things to different commands has a row for each. */
extern const st_setting st_setting_table[];
extern const int st_setting_count;

#define ST_EACH_SETTING(row)                                                                       \
    for (const st_setting *(row) = st_setting_table; (row) < st_setting_table + st_setting_count;  \
         (row)++)

st_names st_log_levels(void); /* by `st_log_level` */

/* Options that need, or exclude, one another. */
typedef struct {
    const char *option;
    enum { ST_NEEDS, ST_NEEDS_IT_OR_HF, ST_EXCLUDES } relation;
    const char *other, *message;
} st_setting_rule;

extern const st_setting_rule st_setting_rules[];
extern const int st_setting_rule_count;
