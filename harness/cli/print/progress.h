/* The display of "harness/ranks/display.h", on standard error. Progress is one line that is redrawn
 * where a person watches, and plain lines in a log. */
#pragma once

#include "harness/ranks/display.h"

enum { ST_MAX_REMEMBERED_TEXTS = 32 };

typedef struct {
    st_display display;
    bool live;  /* a terminal shows it */
    bool drawn; /* the cursor stands at the end of the live line */
    const char *activity;
    double shown_seconds;
    /* A command that opens its model again hears the same warnings again, and sets this. */
    bool drops_repeats;
    uint64_t shown_hashes[ST_MAX_REMEMBERED_TEXTS];
    int shown_count;
} st_progress;

/* Unless it `shows_progress`, it shows only warnings and notes. */
st_progress st_progress_start(bool shows_progress);
