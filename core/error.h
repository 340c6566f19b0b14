/* Errors. A function that can fail returns a status, and on failure fills the caller's `st_error`
 * with a message that names the place, the cause and, where there is one, the way out. */
#pragma once

#include <stdarg.h>

#define ST_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* The values are the command line's exit statuses. */
typedef enum {
    ST_OK = 0,
    ST_FAILED = 1,    /* the system or a library let us down */
    ST_BAD_INPUT = 2, /* the user can mend it */
    ST_NO_FIT = 3,    /* no plan meets the budget */
    ST_REGRESSED = 4, /* a comparison found a regression */
    /* The candidate does not apply to this model or device. A search skips it; as an exit status it
     * becomes ST_BAD_INPUT. */
    ST_RULED_OUT = 5,
    ST_STOPPED = 75, /* early, by a signal */
} st_status;

typedef struct {
    st_status status;
    char message[2048];
} st_error;

/* A message that is too long is cut at a character boundary. The arguments may point into the
 * error's present message. */
void st_error_set(st_error *error, st_status status, const char *format, ...) ST_PRINTF(3);
void st_error_set_list(st_error *error, st_status status, const char *format, va_list arguments);

/* Puts "place: " in front of the message. */
void st_error_locate(st_error *error, const char *format, ...) ST_PRINTF(2);

/* For `return ST_FAIL(error, ST_BAD_INPUT, "...", ...);`. A macro, so that compilers and
 * analysers see which status comes back. */
#define ST_FAIL(error, status, ...) (st_error_set(error, status, __VA_ARGS__), (status))

/* A failure whose message has these words is a lack of memory, and no fault of the program. */
#define ST_NO_MEMORY "out of memory"
#define ST_OUT_OF_MEMORY(error) ST_FAIL(error, ST_FAILED, ST_NO_MEMORY)

/* Returns from the calling function if `call` fails. */
#define ST_TRY(call)                                                                               \
    do {                                                                                           \
        st_status tried_ = (call);                                                                 \
        if (tried_ != ST_OK)                                                                       \
            return tried_;                                                                         \
    } while (0)
