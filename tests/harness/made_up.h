/* The real tuner on made-up runners, and a virtual clock on which every task takes a second. */
#pragma once

#include "harness/tuner/tuner.h"

/* What a command line asks for. Its words are parted by blanks. Release the workloads' pool. */
st_workloads test_workloads(const char *command_line);

/* A gradient's fingerprint that tells `seed` from any other. */
json_t *test_fingerprint(double seed);

typedef struct test_world test_world;

/* It comes first in a test's own struct. */
struct test_world {
    /* A runner's raw reply, which is then completed and judged as its rank would. */
    json_t *(*answer)(test_world *world, int rank, const st_task *task, const char *kind,
                      const st_candidate *candidate);
    int ranks;
    const st_results *earlier;
    bool keeps_time; /* `answer` moves the clock, and tasks take no other time */

    st_results results;
    st_miss miss;
    st_error error;
    double seconds, promised_end; /* the second as of the first trial's end */
};

/* In each round all ranks ask, and a second later they answer, the last rank first. */
st_status test_tune(test_world *world, const st_workloads *workloads);
