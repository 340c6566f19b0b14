/* What /proc tells of the other processes of this host. */
#pragma once

#include <sys/types.h>

/* The nearest of this process's last few ancestors whose name starts with `name`, or 0. */
pid_t st_ancestor_named(const char *name);

/* The rank of a process of this MPI job, on this host, that a signal or a debugger has stopped; or
 * -1. It needs no MPI, but a launcher that speaks PMIx. */
int st_stopped_rank(void);
