/* Trials as CSV, by RFC 4180. */
#pragma once

#include "core/base/error.h"

#include <jansson.h>

/* Takes a list of trials as --json has them, and prints a header and a row for each. The columns
 * are those of the results, and then the knobs. */
st_status st_print_csv(json_t *trials, st_error *error);
