/* `doctor`: checks MPI, the devices, binding, an all-reduce and every kernel. Each check is a task
 * of its own, so a kernel that crashes its runner costs that check alone. */
#pragma once

#include "harness/ranks/ranks.h"

typedef enum {
    ST_CHECKUP_OK,
    ST_CHECKUP_WARNING,
    ST_CHECKUP_FAILED,
    ST_CHECKUP_SKIPPED,
    ST_CHECKUP_OUTCOMES
} st_checkup_outcome;

extern const char *const st_checkup_outcome_names[ST_CHECKUP_OUTCOMES];

/* Hears of each check as soon as it is done. */
typedef void st_checkup_listener(const char *name, st_checkup_outcome outcome, const char *detail);

typedef struct {
    int counts[ST_CHECKUP_OUTCOMES];
    json_t *report; /* the object that --json prints; the caller owns it */
} st_checkup;

/* A check that fails is no error. `listener` may be NULL. */
st_status st_checkup_run(const st_settings *settings, st_ranks *ranks,
                         st_checkup_listener *listener, st_checkup *result, st_error *error);
