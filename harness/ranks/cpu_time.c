/* Reads /proc/stat, and walks trees of processes through /proc/PID/task/TID/children. */
#include "harness/ranks/cpu_time.h"

#include "core/base/error.h"

#include <dirent.h>
#include <math.h>
#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { LINE_BYTES = 1024, MAX_WRAPPERS = 4 }; /* scripts between a launcher and a rank */

/* The first line of a file, or "". */
ST_PRINTF(2) static const char *read_line(char line[LINE_BYTES], const char *path_format, ...) {
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(line, LINE_BYTES, path_format, arguments);
    va_end(arguments);
    FILE *file = fopen(line, "re");
    if (!file || !fgets(line, LINE_BYTES, file))
        *line = '\0';
    if (file)
        fclose(file);
    return line;
}

/* The word of a line with that index, from 0, as a number. NaN if there is none. */
static double number_at(const char *line, int index) {
    for (int i = 0; i < index; i++) {
        line += strcspn(line, " ");
        line += strspn(line, " ");
    }
    return *line ? strtod(line, NULL) : NAN;
}

/* A field of /proc/PID/stat, numbered as in proc(5). The second is a name, which may hold spaces.
 */
static double stat_field(const char *line, int field) {
    const char *name_end = strrchr(line, ')');
    return name_end ? number_at(name_end, field - 2) : NAN;
}

typedef struct {
    st_process_time time;
    int ranks; /* among its processes */
} tree;

/* A rank is a process of our own name that is not below another. */
static bool has_our_name(pid_t process) {
    char ours[LINE_BYTES], its[LINE_BYTES];
    return strcmp(read_line(ours, "/proc/self/comm"), read_line(its, "/proc/%d/comm", process)) ==
           0;
}

/* With the children that it has reaped. Its clock is finer than the ticks of its file. */
static double running_seconds(pid_t process) {
    enum { REAPED_USER = 16, REAPED_SYSTEM = 17 };
    char line[LINE_BYTES];
    clockid_t clock;
    struct timespec own;
    if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &own) != 0)
        return NAN;
    read_line(line, "/proc/%d/stat", process);
    return (double)own.tv_sec + 1e-9 * (double)own.tv_nsec +
           ST_CPU_TICK_SECONDS * (stat_field(line, REAPED_USER) + stat_field(line, REAPED_SYSTEM));
}

static tree read_tree(pid_t process);

static void add_children(tree *sum, pid_t process, pid_t thread) {
    char path[64], *word = NULL;
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", process, thread);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    for (size_t capacity = 0; getdelim(&word, &capacity, ' ', file) > 0;) {
        tree child = read_tree((pid_t)strtol(word, NULL, 10));
        sum->time.running += fmax(child.time.running, 0); /* NaN if it has just ended */
        sum->time.waiting += fmax(child.time.waiting, 0);
        sum->ranks += child.ranks;
    }
    free(word);
    fclose(file);
}

static tree read_tree(pid_t process) {
    char line[LINE_BYTES];
    tree sum = {.time.running = running_seconds(process)};
    snprintf(line, sizeof line, "/proc/%d/task", process);
    DIR *threads = opendir(line);
    if (!threads)
        return (tree){.time = {NAN, NAN}};
    for (const struct dirent *entry; (entry = readdir(threads));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (thread == 0)
            continue;
        /* "running waiting turns", in nanoseconds */
        read_line(line, "/proc/%d/task/%d/schedstat", process, thread);
        if (*line || thread == process)
            sum.time.waiting += 1e-9 * number_at(line, 1);
        add_children(&sum, process, thread);
    }
    closedir(threads);
    sum.ranks = has_our_name(process) ? 1 : sum.ranks;
    return sum;
}

st_process_time st_read_process_time(pid_t process) {
    return read_tree(process).time;
}

/* The job is the smallest tree that holds all of the host's ranks: that of the launcher's daemon,
 * or of a lone rank. NaN if there is none, as when each rank has a container to itself. */
static double job_seconds(int host_ranks) {
    enum { PARENT = 4 };
    char line[LINE_BYTES];
    double process = getpid();
    for (int height = 0; height <= MAX_WRAPPERS + 1 && process > 0; height++) {
        tree job = read_tree((pid_t)process);
        if (job.ranks >= host_ranks)
            return job.time.running;
        process = stat_field(read_line(line, "/proc/%d/stat", (pid_t)process), PARENT);
    }
    return NAN;
}

st_host_time st_read_host_time(int host_ranks) {
    enum { IDLE = 4, AWAITING_IO = 5, STOLEN = 8 };
    char line[LINE_BYTES];
    double job = job_seconds(host_ranks);
    read_line(line, "/proc/stat");
    double idle = number_at(line, IDLE) + number_at(line, AWAITING_IO);
    return (st_host_time){idle > 0 ? ST_CPU_TICK_SECONDS * idle : NAN, /* sandboxes give zeros */
                          ST_CPU_TICK_SECONDS * number_at(line, STOLEN), job};
}

int st_count_allowed_cpus(pid_t process) {
    char path[64];
    cpu_set_t all, own;
    CPU_ZERO(&all);
    snprintf(path, sizeof path, "/proc/%d/task", process);
    DIR *threads = opendir(path);
    for (const struct dirent *entry; threads && (entry = readdir(threads));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (thread > 0 && sched_getaffinity(thread, sizeof own, &own) == 0)
            CPU_OR(&all, &all, &own);
    }
    if (threads)
        closedir(threads);
    return CPU_COUNT(&all);
}
