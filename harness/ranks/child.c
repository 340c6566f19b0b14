/* A runner's process: fork, isolation and exec. Not posix_spawn, which cannot ask for a signal on
 * the parent's death. */
#include "harness/ranks/child.h"

#include "core/base/pool.h"
#include "harness/protocol/protocol.h"
#include "harness/ranks/allowance.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CANNOT_START = 127 }; /* the shell's status for it */

/* With these, an MPI library in the child would take it for a rank of the job. */
static bool is_mpi_variable(const char *entry) {
    static const char *const prefixes[] = {"OMPI_", "OPAL_", "ORTE_", "PRTE_",
                                           "PMI_",  "PMIX_", "HYDRA_"};
    for (int i = 0; i < ST_COUNT(prefixes); i++)
        if (strncmp(entry, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static char **environment_without_mpi(void) {
    size_t count = 0;
    while (environ[count])
        count++;
    char **kept = calloc(count + 1, sizeof *kept);
    for (size_t from = 0, to = 0; kept && from < count; from++)
        if (!is_mpi_variable(environ[from]))
            kept[to++] = environ[from];
    return kept;
}

/* MPI has threads, so from here to `become_runner` all calls are async-signal-safe. */

static void close_from(int first) {
#ifdef SYS_close_range
    if (syscall(SYS_close_range, first, ~0U, 0) == 0)
        return;
#endif
    for (int descriptor = first, end = getdtablesize(); descriptor < end; descriptor++)
        close(descriptor);
}

/* What the child gets as ST_RUNNER_SOCKET, ST_RELAY_SOCKET and ST_RELAY_WINDOW. */
enum { GIVEN = 3, FIRST_FREE = ST_RUNNER_SOCKET + GIVEN };

static bool arrange_descriptors(const int given[GIVEN]) {
    /* Copies out of the way first, since any may have any of the numbers. */
    int moved[GIVEN], nothing = fcntl(open("/dev/null", O_RDWR), F_DUPFD, FIRST_FREE);
    int log = fcntl(STDERR_FILENO, F_GETFD) == 0 ? STDERR_FILENO : nothing; /* ours close on exec */
    for (int i = 0; i < GIVEN; i++)
        moved[i] = fcntl(given[i], F_DUPFD, FIRST_FREE);
    bool arranged = dup2(nothing, STDIN_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0 &&
                    dup2(STDERR_FILENO, STDOUT_FILENO) >= 0;
    for (int i = 0; i < GIVEN; i++)
        arranged &= dup2(moved[i], ST_RUNNER_SOCKET + i) >= 0;
    close_from(FIRST_FREE);
    return arranged;
}

/* Slurm's signals reach every process of a job. It is for the rank to act on them, and a
 * runner that died of one would pass for a crashed trial. */
static void arrange_signals(void) {
    signal(SIGUSR1, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGTTOU, SIG_IGN); /* in a group of its own, it is in the terminal's background */
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* When memory runs out the kernel should pick the runner: a killed rank would end the whole job. */
static bool volunteer_for_oom_killer(void) {
    static const char most[] = "1000";
    int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    bool written = score >= 0 && write(score, most, sizeof most - 1) > 0;
    if (score >= 0)
        close(score);
    return written;
}

static _Noreturn void become_runner(const char *const *command, char **environment,
                                    const int *given, pid_t parent) {
    static const char *const own_command[] = {"steptune", ST_RUNNER_COMMAND, NULL};
    arrange_signals();
    volunteer_for_oom_killer();
    /* A parent that died before the prctl sends no signal. */
    if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
        arrange_descriptors(given))
        /* /proc/self/exe stays this very program, even if its file is replaced meanwhile. */
        execvpe(command ? command[0] : "/proc/self/exe",
                (char *const *)(command ? command : own_command), environment);
    _exit(CANNOT_START);
}

static bool make_channels(st_child *child, int given[GIVEN]) {
    int sockets[2] = {-1, -1}, relays[2] = {-1, -1};
    bool made = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0 &&
                socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, relays) == 0;
    *child = (st_child){.socket = sockets[0], .relay = relays[0]};
    given[0] = sockets[1];
    given[1] = relays[1];
    given[2] = made ? memfd_create("steptune-relay", MFD_CLOEXEC) : -1;
    /* A limit on file size also binds memory files; a runner that needs the window then says so. */
    if (given[2] >= 0 && ftruncate(given[2], ST_RELAY_WINDOW_BYTES) == 0) {
        void *window =
            mmap(NULL, ST_RELAY_WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, given[2], 0);
        child->window = window == MAP_FAILED ? NULL : window;
    }
    return given[2] >= 0;
}

static void close_channels(st_child *child) {
    close(child->socket);
    close(child->relay);
    if (child->window)
        munmap(child->window, ST_RELAY_WINDOW_BYTES);
    *child = (st_child){.socket = -1, .relay = -1};
}

st_status st_child_start(const char *const *command, st_child *child, st_error *error) {
    int given[GIVEN];
    char **environment = make_channels(child, given) ? environment_without_mpi() : NULL;
    pid_t parent = getpid();
    int64_t oom_kills = st_count_oom_kills("");
    pid_t id = environment ? fork() : -1;
    if (id == 0)
        become_runner(command, environment, given, parent);
    int cause = errno;
    free(environment);
    for (int i = 0; i < GIVEN; i++)
        close(given[i]);
    if (id < 0) {
        close_channels(child);
        return ST_FAIL(error, ST_FAILED, "cannot start a runner: %s", strerror(cause));
    }
    setpgid(id, id); /* on both sides, so that the group exists whichever runs first */
    child->id = id;
    child->oom_kills = oom_kills;
    return ST_OK;
}

static bool find_ending(const st_child *child, siginfo_t *info) {
    *info = (siginfo_t){0};
    return waitid(P_PID, (id_t)child->id, info, WEXITED | WNOHANG | WNOWAIT) != 0 || info->si_pid;
}

bool st_child_has_ended(const st_child *child) {
    siginfo_t info;
    return find_ending(child, &info);
}

st_status st_child_describe_end(const st_child *child, st_error *error) {
    siginfo_t info;
    if (!find_ending(child, &info))
        st_error_set(error, ST_CRASHED, "the runner closed its socket");
    else if (info.si_pid == 0) /* SIGCHLD is ignored, so the status is gone */
        st_error_set(error, ST_CRASHED, "the runner ended");
    else if (info.si_code != CLD_EXITED)
        st_error_set(error, ST_CRASHED, "the runner was killed by signal %d (%s)", info.si_status,
                     strsignal(info.si_status));
    else if (info.si_status == CANNOT_START)
        st_error_set(error, ST_CRASHED, "the runner could not be started (status %d)",
                     CANNOT_START);
    else
        st_error_set(error, ST_CRASHED, "the runner exited with status %d", info.si_status);
    /* A shell around the runner passes a signal on as its status. */
    bool killed = info.si_status == (info.si_code == CLD_EXITED ? 128 + SIGKILL : SIGKILL);
    if (killed && st_count_oom_kills("") > child->oom_kills)
        return st_explain_fate(child->id, ST_OOM_KILLED, error);
    return killed ? ST_CRASHED : st_explain_fate(child->id, ST_DIED, error);
}

void st_child_kill(st_child *child) {
    if (child->id == 0)
        return;
    /* Until it is reaped, no other process or group can have its number. */
    kill(-child->id, SIGKILL);
    kill(child->id, SIGKILL);
    while (waitpid(child->id, NULL, 0) < 0 && errno == EINTR)
        continue;
    close_channels(child);
}
