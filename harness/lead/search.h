/* `tune`: a tuning that searches, keeps its results safe as it goes, and can be resumed. */
#pragma once

#include "harness/lead/tuning.h"

#include <time.h>

typedef struct {
    st_tuning tuning;
    st_recorder *recorder;   /* which has the results */
    struct timespec started; /* by the clock that stamps files */
    int64_t attempt;
    bool inherits_threads; /* from the first attempt, since --threads is not given */
    bool nothing_to_do;    /* an earlier attempt finished */
} st_search;

/* Leaves a complete results file, unless it fails or is stopped. Release it in any case. */
st_status st_search_run(st_search *self, const st_settings *given, st_ranks *ranks,
                        st_error *error);

/* After that: fails unless some trial is ok, with the cause of the first that went wrong. */
st_status st_search_check_success(const st_search *self, st_error *error);

void st_search_release(st_search *self);
