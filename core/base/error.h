/* Errors. A function that can fail returns a status, and on failure fills the caller's `st_error`
 * with a message that names the place, the cause and, where there is one, the way out. */
#pragma once

#include <stdarg.h>

#define ST_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* What went wrong. Code that must tell failures apart tests this, and never the message. */
typedef enum {
    /* These are also the command line's exit statuses. */
    ST_OK = 0,
    ST_FAILED = 1,    /* the system or a library let us down */
    ST_BAD_INPUT = 2, /* the user can mend it */
    ST_NO_FIT = 3,    /* no plan meets the budget */
    ST_REGRESSED = 4, /* a comparison found a regression */
    ST_STOPPED = 75,  /* early, by a signal */

    /* A kind of bad input: the candidate does not apply to this model or device. */
    ST_RULED_OUT = 100,

    /* Kinds of failure. */
    ST_NO_MEMORY,        /* the host's */
    ST_NO_DEVICE_MEMORY, /* a GPU's */
    ST_GROUP_BROKEN,     /* a collective failed, through no fault of this rank */
    ST_CRASHED,          /* a runner died, or broke the protocol */
    ST_TIMED_OUT,        /* a runner took too long */
} st_status;

/* One of the exit statuses above: the status itself, or what it is a kind of. */
static inline st_status st_exit_status(st_status status) {
    return status > ST_RULED_OUT ? ST_FAILED : status == ST_RULED_OUT ? ST_BAD_INPUT : status;
}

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

#define ST_OUT_OF_MEMORY(error) ST_FAIL(error, ST_NO_MEMORY, "out of memory")

/* Returns from the calling function if `call` fails. */
#define ST_TRY(call)                                                                               \
    do {                                                                                           \
        st_status tried_ = (call);                                                                 \
        if (tried_ != ST_OK)                                                                       \
            return tried_;                                                                         \
    } while (0)
