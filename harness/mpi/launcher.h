/* What can be told of the launcher, such as mpirun, without starting MPI. */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>

/* This process's rank, or -1 if no MPI launcher started it. Slurm's own task number does not count:
 * a job's tasks may be unrelated commands. */
int st_launcher_rank(void);

/* True if the processes that the launcher started can meet through our MPI. */
bool st_launcher_suits_mpi(void);

/* Fails if the launcher started several processes that cannot. */
st_status st_launcher_check(st_error *error);

/* Likewise once MPI has started, and has found `size` ranks. */
st_status st_launcher_check_size(int size, st_error *error);

/* True if mpirun, on this host, passes our standard error on to a terminal. A rank's own streams do
 * not tell: its standard error is always a pipe, and its standard output always a terminal. */
bool st_launcher_has_terminal(void);

/* How long until it is time to stop, where Slurm tells the job's end; else infinity. */
double st_launcher_seconds_left(void);
