/* Where this host's CPU time went, by the kernel's counters in /proc. They only grow, so subtract
 * two readings. All are in seconds, summed over CPUs or threads, and NaN if the kernel has none. */
#pragma once

#include <sys/types.h>

/* The unit in which /proc counts most of them. */
#define ST_CPU_TICK_SECONDS 0.01

/* Of a process and all its descendants. */
typedef struct {
    double running;
    double waiting; /* ready to run, but without a CPU; of the threads that are still alive */
} st_process_time;

st_process_time st_read_process_time(pid_t process);

typedef struct {
    double idle;
    double stolen; /* by a hypervisor, for other virtual machines */
    double job;    /* that the job's ranks and their runners ran */
} st_host_time;

/* For a rank, which is one of `host_ranks` on this host. */
st_host_time st_read_host_time(int host_ranks);

/* How many CPUs the threads of a process may run on. */
int st_count_allowed_cpus(pid_t process);
