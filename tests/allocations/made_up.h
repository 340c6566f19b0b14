/* A small run that has some of everything that results can hold. */
#pragma once

#include "results/store/recorder.h"

enum { TEST_SAMPLES_PER_TRIAL = 2 };

/* Gives results their run and a rank. Like the next, it asserts nothing, as memory may run out. */
st_status test_begin_run(st_results *results, const char *created, st_error *error);

/* An `ok` trial on a known card, with a plan that has a memory profile. */
st_trial_record test_trial(int64_t id);

/* Of three layers, whose gradients vanish. */
extern const st_flow test_flow;

/* Of all that they hold. */
uint64_t test_hash_results(const st_results *results);
