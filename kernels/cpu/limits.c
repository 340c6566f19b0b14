/* The numbers in /proc and /sys/fs/cgroup, Slurm's variables, and resource limits. */
#include "kernels/cpu/limits.h"

#include "core/base/pool.h"
#include "core/text/units.h"

#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { KIB = 1 << 10, MIB = 1 << 20, GROUP_BYTES = PATH_MAX / 2 };

static const st_room unlimited = {.free_bytes = INT64_MAX};

/* The number after `key` on the first line that begins with it, or -1. */
static int64_t read_number(const char *folder, const char *name, const char *key) {
    char text[PATH_MAX];
    if (snprintf(text, sizeof text, "%s/%s", folder, name) >= (int)sizeof text)
        return -1;
    FILE *file = fopen(text, "re");
    if (!file)
        return -1;
    int64_t number = -1;
    size_t length = strlen(key);
    while (fgets(text, sizeof text, file)) {
        if (strncmp(text, key, length) != 0)
            continue;
        char *end = NULL;
        int64_t parsed = strtoll(text + length, &end, 10);
        number = end == text + length ? -1 : parsed;
        break;
    }
    fclose(file);
    return number;
}

static int64_t process_number(pid_t process, const char *key) {
    char folder[32];
    snprintf(folder, sizeof folder, "/proc/%d", (int)process);
    return read_number(process == getpid() ? "/proc/self" : folder, "status", key);
}

int64_t st_process_bytes(pid_t process, const char *key) {
    int64_t kibibytes = process_number(process, key);
    return kibibytes < 0 ? -1 : kibibytes * KIB;
}

static st_room room_under(const char *name, int64_t limit_bytes, int64_t used_bytes) {
    st_room room = {.free_bytes = limit_bytes > used_bytes ? limit_bytes - used_bytes : 0};
    snprintf(room.limit, sizeof room.limit, "%.200s (%s)", name, st_format_bytes(limit_bytes).text);
    return room;
}

/* The two versions of control groups. Above memory.high a group is not killed, but crawls. */
static const struct hierarchy {
    const char *controller; /* in /proc/self/cgroup */
    const char *mount, *usage, *events, *file_cache[2];
    struct {
        const char *file, *key, *name;
    } limits[2];
} hierarchies[] = {
    {"",
     "/sys/fs/cgroup",
     "memory.current",
     "memory.events",
     {"active_file ", "inactive_file "},
     {{"memory.max", "", "memory.max"}, {"memory.high", "", "memory.high"}}},
    {"memory",
     "/sys/fs/cgroup/memory",
     "memory.usage_in_bytes",
     "memory.oom_control",
     {"total_active_file ", "total_inactive_file "},
     {{"memory.limit_in_bytes", "", "memory.limit_in_bytes"},
      /* This also tells of ancestors that a container hides. */
      {"memory.stat", "hierarchical_memory_limit ", "the inherited memory limit"}}},
};

static bool lists(char *controllers, const char *wanted) {
    for (const char *each; (each = strsep(&controllers, ","));)
        if (strcmp(each, wanted) == 0)
            return true;
    return false;
}

/* A line is "4:cpu,memory:/path", or in version 2 "0::/path". */
static bool find_group(const struct hierarchy *hierarchy, const char *root,
                       char group[GROUP_BYTES]) {
    char line[GROUP_BYTES];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        found = rest && lists(controllers, hierarchy->controller);
        if (found)
            snprintf(group, GROUP_BYTES, "%s", strsep(&rest, "\n"));
    }
    fclose(file);
    return found;
}

static st_room room_in_group(const struct hierarchy *hierarchy, const char *root,
                             const char *group) {
    char folder[PATH_MAX], name[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s%s", root, hierarchy->mount, group);
    int64_t used = read_number(folder, hierarchy->usage, "");
    if (used < 0)
        return unlimited;
    /* Cached files count as used, but give way. */
    for (int i = 0; i < ST_COUNT(hierarchy->file_cache); i++) {
        int64_t cached = read_number(folder, "memory.stat", hierarchy->file_cache[i]);
        used -= cached > 0 && cached <= used ? cached : 0;
    }
    st_room room = unlimited;
    for (int i = 0; i < ST_COUNT(hierarchy->limits); i++) {
        int64_t limit = read_number(folder, hierarchy->limits[i].file, hierarchy->limits[i].key);
        snprintf(name, sizeof name, "%s of cgroup %s", hierarchy->limits[i].name,
                 *group ? group : "/");
        if (limit >= 0)
            room = st_tighter_room(room, room_under(name, limit, used));
    }
    return room;
}

/* The limits of a group's ancestors bind it too. */
static st_room room_in_hierarchy(const struct hierarchy *hierarchy, const char *root) {
    st_room room = unlimited;
    char group[GROUP_BYTES];
    if (!find_group(hierarchy, root, group))
        return room;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        room = st_tighter_room(room, room_in_group(hierarchy, root, group));
    }
    return room;
}

/* 0 if it is not set, or is no count. */
static int64_t count_in(const char *variable) {
    const char *text = getenv(variable);
    int64_t number = text ? strtoll(text, NULL, 10) : 0;
    return number > 0 && number <= INT32_MAX ? number : 0;
}

static int64_t cpus_on_node(int sharers) {
    int64_t cpus = count_in("SLURM_CPUS_ON_NODE"), each = count_in("SLURM_CPUS_PER_TASK");
    cpus = cpus ? cpus : count_in("SLURM_JOB_CPUS_PER_NODE");
    return cpus ? cpus : sharers * (each ? each : 1);
}

/* An srun outside any job sets no variable, and nor does a site's default limit. But Slurm also
 * puts the node's limit into `ulimit -m`, which Linux itself ignores. */
static st_room room_under_slurms_ulimit(int64_t used_bytes) {
    struct rlimit limit;
    if (!getenv("SLURM_JOB_ID") || getrlimit(RLIMIT_RSS, &limit) != 0 || limit.rlim_cur == 0 ||
        limit.rlim_cur >= INT64_MAX)
        return unlimited;
    return room_under("Slurm's memory for this node", (int64_t)limit.rlim_cur, used_bytes);
}

/* Slurm tells it in MiB, and 0 is all that the node has. */
static st_room room_under_slurm(int sharers, int64_t used_bytes) {
    const struct {
        const char *variable, *name;
        int64_t count;
    } ways[] = {
        {"SLURM_MEM_PER_NODE", "Slurm's --mem", 1},
        {"SLURM_MEM_PER_CPU", "Slurm's --mem-per-cpu on this node", cpus_on_node(sharers)},
        {"SLURM_MEM_PER_GPU", "Slurm's --mem-per-gpu on this node", count_in("SLURM_GPUS_ON_NODE")},
    };
    st_room room = unlimited;
    for (int i = 0; i < ST_COUNT(ways); i++) {
        double bytes = (double)count_in(ways[i].variable) * (double)ways[i].count * MIB;
        if (bytes > 0 && bytes < 0x1p62)
            room = st_tighter_room(room, room_under(ways[i].name, (int64_t)bytes, used_bytes));
    }
    return st_tighter_room(room, room_under_slurms_ulimit(used_bytes));
}

st_room st_shared_room(const char *root, int sharers, int64_t resident_bytes) {
    st_room room = {.free_bytes = read_number(root, "proc/meminfo", "MemAvailable:") * KIB};
    if (room.free_bytes < 0)
        room.free_bytes = (int64_t)sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
    for (int i = 0; i < ST_COUNT(hierarchies); i++)
        room = st_tighter_room(room, room_in_hierarchy(&hierarchies[i], root));
    room = st_tighter_room(room, room_under_slurm(sharers, sharers * resident_bytes));
    room.free_bytes /= sharers;
    return room;
}

/* Of an OpenMP thread. Without a unit, OMP_STACKSIZE is in KiB. */
static int64_t stack_bytes(void) {
    const char *text = getenv("OMP_STACKSIZE");
    int64_t asked;
    st_error ignored;
    if (text && st_parse_integer(text, 1, INT32_MAX, &asked, &ignored) == ST_OK)
        return asked * KIB;
    if (text && st_parse_bytes(text, &asked, &ignored) == ST_OK && asked < INT64_MAX / MIB)
        return asked;
    size_t usual = 0;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &usual);
    pthread_attr_destroy(&attributes);
    return (int64_t)usual;
}

st_room st_own_room(pid_t process, int threads) {
    static const struct {
        int resource;
        const char *name, *usage;
    } limits[] = {{RLIMIT_AS, "ulimit -v", "VmSize:"}, {RLIMIT_DATA, "ulimit -d", "VmData:"}};
    st_room room = unlimited;
    for (int i = 0; i < ST_COUNT(limits); i++) {
        struct rlimit limit;
        if (prlimit(process, limits[i].resource, NULL, &limit) != 0 || limit.rlim_cur >= INT64_MAX)
            continue;
        int64_t coming = threads - process_number(process, "Threads:");
        int64_t used = st_process_bytes(process, limits[i].usage);
        used = (used > 0 ? used : 0) + (coming > 0 ? coming * stack_bytes() : 0);
        room = st_tighter_room(room, room_under(limits[i].name, (int64_t)limit.rlim_cur, used));
    }
    return room;
}

st_room st_room_here(void) {
    return st_tighter_room(st_shared_room("", 1, st_process_bytes(getpid(), "VmRSS:")),
                           st_own_room(getpid(), 0));
}

void st_spare_address_space(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return;
    mallopt(M_ARENA_MAX, 1);
    setenv("MALLOC_ARENA_MAX", "1", true);
}

int64_t st_count_oom_kills(const char *root) {
    for (int i = 0; i < ST_COUNT(hierarchies); i++) {
        char group[GROUP_BYTES], folder[PATH_MAX];
        if (!find_group(&hierarchies[i], root, group))
            continue;
        snprintf(folder, sizeof folder, "%s%s%s", root, hierarchies[i].mount, group);
        int64_t kills = read_number(folder, hierarchies[i].events, "oom_kill ");
        if (kills >= 0)
            return kills;
    }
    return read_number(root, "proc/vmstat", "oom_kill ");
}
