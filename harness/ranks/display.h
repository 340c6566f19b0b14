/* How rank 0 tells the user what is going on while it works. The command line provides it. */
#pragma once

#include "harness/tuner/tuner.h"

typedef struct st_display st_display;

struct st_display {
    void (*warn)(st_display *self, const char *text);
    void (*note)(st_display *self, const char *lines); /* which may be empty */
    /* These two may be NULL. The first is called often, and with NULL once the work is over. */
    void (*progress)(st_display *self, const st_tuner *tuner);
    void (*trial_ended)(st_display *self, const st_trial_row *trial);
};

ST_PRINTF(2) static inline void st_display_warn(st_display *self, const char *format, ...) {
    st_error text;
    va_list arguments;
    va_start(arguments, format);
    st_error_set_list(&text, ST_OK, format, arguments);
    va_end(arguments);
    self->warn(self, text.message);
}
