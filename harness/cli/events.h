/* The display of "harness/ranks/display.h" for `steptune.tune`. Each event is a line on standard
 * output: a JSON object whose one key is its kind. python/steptune/calling/listening.py reads them.
 */
#pragma once

#include "harness/ranks/display.h"

#include <jansson.h>

typedef struct {
    st_display display;
    const char *activity;
    double shown_seconds;
} st_events;

st_events st_events_start(void);

/* Takes the value. An event for which memory does not suffice is left out. */
void st_print_event(const char *kind, json_t *value);
