/* What the commands print alike. */
#pragma once

#include "core/base/error.h"
#include "core/text/units.h"

#include <jansson.h>

enum { ST_LINE_COLUMNS = 80 };

typedef enum { ST_PLAIN, ST_GREEN, ST_YELLOW, ST_RED } st_colour;

/* Colours what follows on standard output, if that is a terminal and NO_COLOR is not set. */
void st_set_colour(st_colour colour);

/* One line on standard error: "steptune: warning: ...". */
void st_warn(const char *format, ...) ST_PRINTF(1);

/* Plain lines on standard error, unless the text is NULL or empty. */
void st_note(const char *text);

/* Prints a value on standard output, and takes it. NULL counts as running out of memory. */
st_status st_print_json(json_t *value, st_error *error);

/* Milliseconds to three digits or more, without the unit: "0.042", "12.3", "1469". */
st_label st_format_ms(double ms);

/* As in "412 TFLOP/s" or "86.0 GFLOP/s". */
st_label st_format_tflops_per_second(double rate);

/* Prints words from `column` on, breaking lines before 80 columns and going on at that column. A
 * word that is longer than a line is broken too. */
void st_print_wrapped(const char *text, int column);

/* The same for lines of another `width`. */
void st_print_wrapped_within(const char *text, int column, int width);

/* Prints a label and, in a column beside it, a wrapped text. */
void st_print_field(const char *label, const char *format, ...) ST_PRINTF(2);

/* Starts an indented row of a table with a name, padded or cut in front to `columns`. */
void st_print_name(const char *name, int columns);
