/* Rank 0's time and memory against the number of trials, with 1,024 simulated ranks. */
#include "tests/harness/simulated_ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 1024 };

static double seconds_of(struct timeval time) {
    return (double)time.tv_sec + 1e-6 * (double)time.tv_usec;
}

static int measure(const char *path, int trials) {
    st_error error;
    st_recorder *recorder = NULL;
    test_simulation run = {0};
    st_status status = st_recorder_create(path, ST_EXISTING_REFUSE, &recorder, &error);
    if (status == ST_OK) {
        run = test_simulate(RANKS, trials, recorder);
        status = st_recorder_finish(recorder, false, &error);
        st_recorder_destroy(recorder);
        unlink(path);
    }
    if (status != ST_OK) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    double seconds = seconds_of(usage.ru_utime) + seconds_of(usage.ru_stime);
    double count = (double)run.trials, kib = (double)usage.ru_maxrss;
    printf("%7.0f %7.1f %9.3f %9.1f %10.2f %6.1f%%\n", count, seconds, 1e3 * seconds / count,
           kib / 1024, kib / count, 100 * run.busy_share);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s SCRATCH.h5\n", argv[0]);
        return 2;
    }
    static const int sizes[] = {10000, 30000, 100000};
    printf(" trials   CPU s  ms/trial  peak MiB  KiB/trial    busy\n");
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        fflush(stdout);
        pid_t child = fork(); /* so that each size has a peak of its own */
        if (child == 0)
            return measure(argv[1], sizes[i]);
        int status;
        if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
