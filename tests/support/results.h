/* For tests that write files: a scratch folder, a full disk, and made-up results. */
#pragma once

#include "results/results.h"

/* Makes an empty folder the current one. It is removed, with its files, when the test ends. */
void enter_scratch_folder(void);
int count_files(void);

/* The whole file with a terminator after it, to be freed. */
char *read_whole_file(const char *path, size_t *length);
void write_whole_file(const char *path, const void *bytes, size_t length);

/* From now on, writing a file beyond this size fails as on a full disk. Negative for no limit. */
void limit_file_size(int64_t bytes);

/* An `ok` trial of workload "net" within 1000 bytes, with two samples and a plan. */
st_trial_record measured_trial(int64_t id, double step_ms, int64_t peak_bytes);

/* Gives results a run and a rank. */
void describe_run(st_results *results);
