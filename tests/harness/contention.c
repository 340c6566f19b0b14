/* The shares that a rank works out from the kernel's counters, and whose time it counts. */
#include "harness/ranks/contention.h"
#include "tests/support/test.h"

#include <math.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* One second on a host of four CPUs. */
static st_visit_usage usage_of(st_process_time runner, int allowed_cpus, st_host_time host) {
    return (st_visit_usage){1, runner, allowed_cpus, 1, host, 4};
}

TEST(a_neighbour_is_what_neither_the_job_nor_the_hypervisor_took) {
    st_visit_usage usage =
        usage_of((st_process_time){1, 0}, 4, (st_host_time){.idle = 1, .job = 3});
    ck_assert_double_eq(st_contention_of(&usage, true).neighbour_share, 0);
    usage.host = (st_host_time){.idle = 1, .stolen = 0.6, .job = 1.4};
    st_contention found = st_contention_of(&usage, true);
    ck_assert_double_eq_tol(found.neighbour_share, 0.25, 0.005);
    ck_assert_double_eq_tol(found.stolen_share, 0.2, 0.005);
}

TEST(neighbours_say_nothing_of_a_gpu_or_a_sleeping_runner) {
    st_visit_usage usage = usage_of((st_process_time){1, 0}, 4, (st_host_time){.job = 1});
    ck_assert(isnan(st_contention_of(&usage, false).neighbour_share));
    usage.runner.running = 0.05;
    ck_assert(isnan(st_contention_of(&usage, true).neighbour_share));
    usage.runner.waiting = 0.9; /* it would compute, if it could */
    ck_assert_double_gt(st_contention_of(&usage, true).neighbour_share, 0.5);
}

TEST(threads_that_wait_for_one_another_do_not_count) {
    st_visit_usage usage = usage_of((st_process_time){1, 1}, 1, (st_host_time){0});
    ck_assert_double_eq(st_contention_of(&usage, true).waiting_share, 0);
    usage.runner = (st_process_time){0.6, 0.4};
    ck_assert_double_eq(st_contention_of(&usage, true).waiting_share, 0.4);
}

static void compute_for(double seconds) {
    for (clock_t start = clock(); (double)(clock() - start) < seconds * CLOCKS_PER_SEC;)
        continue;
}

/* This process is the launcher. One rank computes and stays; the other then reads the job's time.
 */
TEST(the_job_includes_the_other_ranks_of_the_host) {
    int computed[2], read_out[2], status;
    ck_assert(pipe(computed) == 0 && pipe(read_out) == 0);
    for (int rank = 0; rank < 2; rank++) {
        if (fork() != 0)
            continue;
        prctl(PR_SET_NAME, "rank");
        char byte = 0;
        if (rank == 0) {
            compute_for(0.2);
            _exit(write(computed[1], &byte, 1) != 1 || read(read_out[0], &byte, 1) != 1);
        }
        bool right = read(computed[0], &byte, 1) == 1 && st_read_host_time(2).job >= 0.2 &&
                     st_read_host_time(1).job < 0.2;
        _exit(write(read_out[1], &byte, 1) != 1 || !right);
    }
    for (int rank = 0; rank < 2; rank++)
        ck_assert(wait(&status) > 0 && status == 0);
}
