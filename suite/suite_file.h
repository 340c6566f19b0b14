/* Suite files: several workloads, budgets and knob lists, in YAML. This reads their form;
 * docs/tasks/suites.md says what the keys mean. */
#pragma once

#include "core/base/pool.h"

typedef struct {
    const char *text;
    int line;
} st_suite_value;

/* `key: value`, `key: [a, b]`, or one entry of `key: {member: [a, b]}`. */
typedef struct {
    const char *key, *member; /* `member` may be NULL */
    int line, member_line;
    ST_LIST(st_suite_value) values;
} st_suite_setting;

typedef struct {
    int line;
    ST_LIST(st_suite_setting) settings;
} st_suite_section;

typedef struct {
    st_suite_section shared;
    ST_LIST(st_suite_section) workloads; /* one that is only a text has that as its "model" */
} st_suite;

/* By its ending. */
bool st_is_suite_file(const char *path);

/* The usual spelling of a key; NULL if there is no such key. */
typedef const char *st_suite_key_name(const char *typed);

/* Carries out YAML's merge keys, and leaves out what is null. An unknown key is passed on, unless
 * it is at the top and only holds what aliases refer to. Messages name the file and the line. */
st_status st_suite_read(st_pool *pool, const char *path, st_suite_key_name *key_name,
                        st_suite *suite, st_error *error);
