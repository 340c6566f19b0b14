/* Warnings, JSON, colour and wrapped text. Names come from files, and must not steer the terminal.
 */
#include "harness/cli/print/output.h"

#include "core/text/utf8.h"
#include "harness/mpi/launcher.h"

#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

enum { FIELD_LABEL_COLUMNS = 14, WIDEST_CHARACTER = 2 };

/* The program stays in the C locale, where wcwidth knows only ASCII. In doubt, a character is wide.
 */
static int columns_of(st_character character) {
    static locale_t utf8; /* loaded once, since that reads a file */
    if (character.bytes == 1 || !character.printable)
        return 1;
    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t usual = uselocale(utf8);
    int columns = wcwidth((wchar_t)character.code);
    uselocale(usual);
    return columns < 0 ? WIDEST_CHARACTER : columns;
}

static int count_columns(const char *text, const char *end) {
    int columns = 0;
    for (; text < end; text += st_text_character(text).bytes)
        columns += columns_of(st_text_character(text));
    return columns;
}

/* Returns the next one. */
static const char *print_character(const char *text) {
    st_character character = st_text_character(text);
    if (character.printable)
        fwrite(text, 1, (size_t)character.bytes, stdout);
    else
        putchar('?');
    return text + character.bytes;
}

void st_set_colour(st_colour colour) {
    static const char *const codes[] = {
        [ST_PLAIN] = "0", [ST_GREEN] = "32", [ST_YELLOW] = "33", [ST_RED] = "31"};
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
    /* mpirun gives its ranks a terminal, even if its own output goes to a file. */
    bool watched = isatty(STDOUT_FILENO) && st_launcher_rank() < 0;
    if (watched && !(refusal && *refusal) && terminal && strcmp(terminal, "dumb") != 0)
        printf("\033[%sm", codes[colour]);
}

void st_warn(const char *format, ...) {
    char message[sizeof(st_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    st_text_tame(message);
    fprintf(stderr, "steptune: warning: %s\n", message); /* one write, so that ranks do not mix */
}

void st_note(const char *text) {
    char *copy = text && *text ? strdup(text) : NULL;
    if (copy)
        fprintf(stderr, "%s%s", st_text_tame_lines(copy),
                text[strlen(text) - 1] == '\n' ? "" : "\n");
    free(copy);
}

st_status st_print_json(json_t *value, st_error *error) {
    char *text = json_dumps(value, JSON_INDENT(2));
    json_decref(value);
    if (!text)
        return ST_OUT_OF_MEMORY(error);
    for (const char *at = text; *at;) { /* JSON itself escapes only the C0 controls */
        st_character next = st_text_character(at);
        if (next.printable || *at == '\n')
            fwrite(at, 1, (size_t)next.bytes, stdout);
        else
            printf("\\u%04x", (unsigned)next.code);
        at += next.bytes;
    }
    putchar('\n');
    free(text);
    return ST_OK;
}

static int start_line(int column) {
    printf("\n%*s", column, "");
    return column;
}

st_label st_format_ms(double ms) {
    st_label label = {"-"};
    if (isfinite(ms) && fabs(ms) >= 1e7) /* wider than a column */
        snprintf(label.text, sizeof label.text, "%.1e", ms);
    else if (isfinite(ms))
        snprintf(label.text, sizeof label.text, "%.*f", ms < 1 ? 3 : (ms < 10) + (ms < 100), ms);
    return label;
}

st_label st_format_tflops_per_second(double rate) {
    st_label label;
    double shown = rate < 1 ? 1e3 * rate : rate;
    snprintf(label.text, sizeof label.text, "%.*f %cFLOP/s",
             shown < 1 ? 3 : (shown < 10) + (shown < 100), shown, rate < 1 ? 'G' : 'T');
    return label;
}

void st_print_wrapped(const char *text, int column) {
    st_print_wrapped_within(text, column, ST_LINE_COLUMNS);
}

void st_print_wrapped_within(const char *text, int column, int width) {
    int position = column;
    for (text += strspn(text, " "); *text; text += strspn(text, " ")) {
        const char *end = text + strcspn(text, " ");
        if (position > column && position + 1 + count_columns(text, end) > width)
            position = start_line(column);
        position += position > column ? printf(" ") : 0;
        for (; text < end; text = print_character(text)) {
            int columns = columns_of(st_text_character(text));
            if (position > column && position + columns > width)
                position = start_line(column);
            position += columns;
        }
    }
    putchar('\n');
}

void st_print_field(const char *label, const char *format, ...) {
    char text[sizeof(st_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    st_print_wrapped(text, printf("%-*s ", FIELD_LABEL_COLUMNS, label));
}

void st_print_name(const char *name, int columns) {
    int length = count_columns(name, name + strlen(name));
    const char *cut = length > columns ? "..." : "";
    columns -= (int)strlen(cut);
    for (; *name && length > columns; name += st_text_character(name).bytes)
        length -= columns_of(st_text_character(name));
    printf("  %s", cut);
    while (*name)
        name = print_character(name);
    printf("%*s", columns - length, "");
}
