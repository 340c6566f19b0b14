/* Prints CSV in which text stays text, and numbers numbers. */
#include "harness/cli/print/csv.h"

#include "core/text/utf8.h"
#include "results/columns.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Quotes do not keep a spreadsheet from taking a cell for a formula; an apostrophe does. */
static void print_text(const char *text, bool terminal) {
    fputs(*text && strchr("=+-@\t\r", *text) ? "\"'" : "\"", stdout);
    while (*text) {
        st_character next = st_text_character(text);
        if (terminal && !next.printable)
            putchar('?');
        else
            printf("%.*s%s", next.bytes, text, *text == '"' ? "\"" : "");
        text += next.bytes;
    }
    putchar('"');
}

/* With no more digits than it takes to read the same number back. */
static void print_real(double value) {
    char text[32];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    fputs(text, stdout);
}

/* False when memory runs out. */
static bool print_cell(const json_t *value, bool terminal) {
    if (json_is_string(value)) {
        if (json_string_length(value) > 0)
            print_text(json_string_value(value), terminal);
    } else if (json_is_real(value)) {
        print_real(json_real_value(value));
    } else if (json_is_integer(value)) {
        printf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    } else if (json_is_boolean(value)) {
        fputs(json_is_true(value) ? "true" : "false", stdout);
    } else if (value && !json_is_null(value)) {
        char *text = json_dumps(value, 0);
        if (!text)
            return false;
        print_text(text, terminal);
        free(text);
    }
    return true;
}

/* The keys of `columns` name the cells. Without a trial, they are the cells. */
static bool print_row(json_t *columns, const json_t *trial, bool terminal) {
    const char *separator = "";
    for (void *at = json_object_iter(columns); at; at = json_object_iter_next(columns, at)) {
        const char *name = json_object_iter_key(at);
        fputs(separator, stdout);
        separator = ",";
        if (!trial && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz_")])
            fputs(name, stdout);
        else if (!trial)
            print_text(name, terminal);
        else if (!print_cell(json_object_get(trial, name), terminal))
            return false;
    }
    fputs("\r\n", stdout);
    return true;
}

st_status st_print_csv(json_t *trials, st_error *error) {
    st_trial_row blank = st_trial_row_blank();
    json_t *columns = st_row_to_json(&st_trial_table, &blank);
    bool terminal = isatty(STDOUT_FILENO), ok = columns && trials;
    for (size_t i = 0; ok && i < json_array_size(trials); i++)
        ok = json_object_update_missing(columns, json_array_get(trials, i)) == 0;
    ok = ok && print_row(columns, NULL, terminal);
    for (size_t i = 0; ok && i < json_array_size(trials); i++)
        ok = print_row(columns, json_array_get(trials, i), terminal);
    json_decref(columns);
    json_decref(trials);
    return ok ? ST_OK : ST_OUT_OF_MEMORY(error);
}
