/* Scratch folders, full disks and made-up trials. */
#include "tests/support/results.h"

#include "tests/support/folders.h"
#include "tests/support/test.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static char scratch[] = "/tmp/steptune-test-XXXXXX";

static void remove_scratch(void) {
    test_remove_folder(scratch);
}

void enter_scratch_folder(void) {
    ck_assert(mkdtemp(scratch) && chdir(scratch) == 0 && atexit(remove_scratch) == 0);
}

int count_files(void) {
    DIR *folder = opendir(".");
    ck_assert_ptr_nonnull(folder);
    int count = -2; /* "." and ".." */
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

char *read_whole_file(const char *path, size_t *length) {
    struct stat info;
    ck_assert_msg(stat(path, &info) == 0, "%s is missing", path);
    *length = (size_t)info.st_size;
    char *bytes = calloc(*length + 1, 1);
    FILE *file = fopen(path, "rb");
    ck_assert(bytes && file && fread(bytes, 1, *length, file) == *length);
    fclose(file);
    return bytes;
}

void write_whole_file(const char *path, const void *bytes, size_t length) {
    remove(path); /* truncating would make some file systems flush */
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
}

/* libcheck logs each assertion to a file too, so make none while there is a limit. */
void limit_file_size(int64_t bytes) {
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = bytes < 0 ? limit.rlim_max : (rlim_t)bytes;
    setrlimit(RLIMIT_FSIZE, &limit);
}

st_trial_record measured_trial(int64_t id, double step_ms, int64_t peak_bytes) {
    static const st_sample_row samples[] = {
        {.step = 0, .forward_ms = 0.1, .backward_ms = 1.0 / 3, .optimizer_ms = 1e-7},
        {.step = 1, .forward_ms = 2, .backward_ms = 4, .optimizer_ms = 1},
    };
    st_trial_record record = {st_trial_row_blank(), samples, ST_COUNT(samples), "{\"order\":[1]}"};
    record.row.id = id;
    record.row.workload = "net";
    record.row.budget_bytes = 1000;
    record.row.candidate = "{\"checkpoint\": \"block\", \"fused\": true, \"share\": 0.5}";
    record.row.rank = 0;
    record.row.step_ms = step_ms;
    record.row.planned_peak_bytes = peak_bytes;
    return record;
}

void describe_run(st_results *results) {
    st_error error;
    st_run_row run = {.version = "1.2", .command = "steptune tune net", .created = "today"};
    ASSERT_OK(st_results_set_run(results, &run, &error));
    ASSERT_OK(st_results_add_rank(results, &(st_rank_row){.host = "n\xff-\xc3\xa9"}, &error));
}
