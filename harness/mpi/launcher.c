/* Reads the launcher's traces in the environment. */
#include "harness/mpi/launcher.h"

#include "core/base/pool.h"
#include "harness/mpi/library.h"
#include "harness/mpi/processes.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    const char *name;
    st_wire_up wire_up;
    bool is_srun;
    const char *mark;     /* a variable that it sets, if the rank's does not tell it from others */
    const char *rank;     /* the variable that holds a process's number */
    const char *sizes[2]; /* those that count processes: all, or the ones on this host */
} launcher;

#define HYDRA "the mpiexec of MPICH, Intel MPI or MVAPICH (Hydra)"
#define TASKS "SLURM_STEP_NUM_TASKS"

/* The first that matches counts. A launcher's processes inherit the variables of one around it, so
 * those that run inside srun, or through it, come before it. */
static const launcher launchers[] = {
    {"Open MPI's mpirun", ST_PMIX, false, NULL, "OMPI_COMM_WORLD_RANK", {"OMPI_COMM_WORLD_SIZE"}},
    {HYDRA, ST_PMI, false, "MPI_LOCALNRANKS", "PMI_RANK", {"PMI_SIZE", "MPI_LOCALNRANKS"}},
    {HYDRA, ST_PMI, false, "PMI_PORT", "PMI_ID", {"PMI_SIZE", "MPI_LOCALNRANKS"}},
    {"MVAPICH's launcher", ST_PMI, false, NULL, "MV2_COMM_WORLD_RANK", {"MV2_COMM_WORLD_SIZE"}},
    {"MVAPICH's launcher", ST_PMI, false, NULL, "MVP_COMM_WORLD_RANK", {"MVP_COMM_WORLD_SIZE"}},
    {"MVAPICH's launcher", ST_PMI, false, NULL, "MPIRUN_RANK", {"MPIRUN_NPROCS"}},
    {"srun", ST_PMIX, true, TASKS, "PMIX_RANK", {TASKS}},
    {"a PMIx launcher", ST_PMIX, false, NULL, "PMIX_RANK", {"PALS_LOCAL_SIZE"}},
    {"Cray's PALS", ST_CRAY_PMI, false, NULL, "PALS_RANKID", {"PMI_SIZE", "PALS_LOCAL_SIZE"}},
    {"Cray's aprun", ST_CRAY_PMI, false, NULL, "ALPS_APP_PE", {"PMI_SIZE"}},
    {"Flux", ST_FLUX_PMI, false, "FLUX_JOB_ID", "PMI_RANK", {"PMI_SIZE"}},
    {"srun", ST_SLURM_PMI, true, TASKS, "PMI_RANK", {"PMI_SIZE", TASKS}},
    {"another MPI's launcher, such as MPICH's or Intel's,",
     ST_PMI,
     false,
     NULL,
     "PMI_RANK",
     {"PMI_SIZE"}},
    {"srun", ST_NO_WIRE_UP, true, NULL, TASKS, {TASKS}},
};

static bool is_set(const char *variable) {
    const char *text = getenv(variable);
    return text && *text;
}

static long long number_in(const char *variable) {
    const char *text = variable ? getenv(variable) : NULL;
    return text ? strtoll(text, NULL, 10) : 0;
}

/* A command typed into the shell of `srun --pty` has the variables of a task, but is none. The task
 * itself leads the terminal's session, and an interactive shell gives each command another group.
 */
static bool is_typed_into_srun(void) {
    int terminal = is_set("SLURM_PTY_PORT") ? open("/dev/tty", O_RDONLY | O_CLOEXEC) : -1;
    if (terminal < 0)
        return false;
    close(terminal);
    return getpgrp() != getsid(0);
}

/* NULL if this process was started by itself. */
static const launcher *find_launcher(void) {
    for (const launcher *row = launchers; row < launchers + ST_COUNT(launchers); row++) {
        if (!is_set(row->rank) || (row->mark && !is_set(row->mark)))
            continue;
        /* A batch script has the variables of the task from which it was submitted. */
        bool inherited =
            row->is_srun && (is_typed_into_srun() || st_ancestor_named("slurm_script"));
        return inherited ? NULL : row;
    }
    return NULL;
}

static int rank_under(const launcher *found) {
    return found && found->wire_up != ST_NO_WIRE_UP ? (int)number_in(found->rank) : -1;
}

int st_launcher_rank(void) {
    return rank_under(find_launcher());
}

bool st_launcher_suits_mpi(void) {
    const launcher *found = find_launcher();
    return found && st_mpi_speaks(found->wire_up);
}

static bool started_several(const launcher *found) {
    return found && (rank_under(found) > 0 || number_in(found->sizes[0]) > 1 ||
                     number_in(found->sizes[1]) > 1);
}

static st_status refuse(const launcher *found, st_error *error) {
    st_mpi_name ours = st_mpi_library();
    if (found->is_srun)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "srun started %lld tasks without MPI support that %s can use, so each would "
                       "do the whole job; give srun --mpi=pmix or another type (see srun "
                       "--mpi=list), or start them with mpirun",
                       number_in(TASKS), ours.text);
    return ST_FAIL(error, ST_BAD_INPUT,
                   "%s started several processes (%s=%s), but this steptune was built with %s, "
                   "which cannot join them, so each would do the whole job; start it with the "
                   "mpirun of %s, or build steptune with the launcher's MPI",
                   found->name, found->rank, getenv(found->rank), ours.text, ours.text);
}

st_status st_launcher_check(st_error *error) {
    const launcher *found = find_launcher();
    return started_several(found) && !st_mpi_speaks(found->wire_up) ? refuse(found, error) : ST_OK;
}

st_status st_launcher_check_size(int size, st_error *error) {
    const launcher *found = find_launcher();
    return size == 1 && started_several(found) ? refuse(found, error) : ST_OK;
}

static bool errors_reach_terminal(pid_t process) {
    char path[64], target[64] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/2", (int)process);
    return readlink(path, target, sizeof target - 1) > 0 &&
           (strncmp(target, "/dev/pts/", 9) == 0 || strncmp(target, "/dev/tty", 8) == 0);
}

bool st_launcher_has_terminal(void) {
    static const char *const names[] = {"mpirun", "mpiexec", "orterun", "prterun"};
    pid_t process = 0;
    for (int i = 0; i < ST_COUNT(names) && !process; i++)
        process = st_ancestor_named(names[i]);
    return process && errors_reach_terminal(process);
}

/* An end that has passed belongs to a job whose limit was raised, and says nothing. */
double st_launcher_seconds_left(void) {
    const double margin_seconds = 20;
    double left = (double)number_in("SLURM_JOB_END_TIME") - (double)time(NULL);
    return left > 0 ? left - fmin(margin_seconds, left / 4) : INFINITY;
}
