/* Memory limits, on made-up trees of proc/ and sys/. */
#include "kernels/cpu/limits.h"
#include "core/base/pool.h"
#include "tests/support/folders.h"
#include "tests/support/test.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define V2 "sys/fs/cgroup/"
#define V1 "sys/fs/cgroup/memory/"

enum { MIB = 1 << 20 };

typedef struct {
    const char *name, *text;
} entry;

static void write_file(const char *root, entry file) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, file.name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, S_IRWXU);
    }
    FILE *stream = fopen(path, "we");
    ck_assert_ptr_nonnull(stream);
    fputs(file.text, stream);
    fclose(stream);
}

/* A host with 1,000 MiB available, outside any Slurm job. */
static void make_host(char *root, const entry *files) {
    clearenv();
    ck_assert_ptr_nonnull(mkdtemp(root));
    write_file(root, (entry){"proc/meminfo", "MemFree: 1 kB\nMemAvailable:  1024000 kB\n"});
    for (; files->name; files++)
        write_file(root, *files);
}

/* Each of two processes holds 10 MiB. 104857600 is 100 MiB. */
static const struct {
    int64_t each_mib;
    const char *limit;
    entry files[7], variables[4];
} hosts[] = {
    {500, "", .files = {{0}}},
    {500, "",
     .files = {{"proc/self/cgroup", "0::/job\n"},
               {V2 "job/memory.current", "104857600\n"},
               {V2 "job/memory.max", "max\n"},
               {V2 "job/memory.high", "max\n"}}},
    {100, "memory.high of cgroup /job (300 MiB)",
     .files = {{"proc/self/cgroup", "0::/job\n"},
               {V2 "job/memory.current", "104857600\n"},
               {V2 "job/memory.max", "629145600\n"},
               {V2 "job/memory.high", "314572800\n"}}},
    {0, "memory.high of cgroup /job (100 MiB)",
     .files = {{"proc/self/cgroup", "0::/job\n"},
               {V2 "job/memory.current", "314572800\n"},
               {V2 "job/memory.high", "104857600\n"}}},
    /* An ancestor's limit binds, and cached files give way. */
    {250, "memory.max of cgroup /job (600 MiB)",
     .files = {{"proc/self/cgroup", "0::/job/step\n"},
               {V2 "job/step/memory.current", "104857600\n"},
               {V2 "job/step/memory.max", "max\n"},
               {V2 "job/memory.current", "314572800\n"},
               {V2 "job/memory.stat", "anon 1\ninactive_file 104857600\nactive_file 104857600\n"},
               {V2 "job/memory.max", "629145600\n"}}},
    {100, "memory.limit_in_bytes of cgroup /job (300 MiB)",
     .files = {{"proc/self/cgroup", "5:cpu:/other\n4:hugetlb,memory:/job\n0::/\n"},
               {V1 "job/memory.usage_in_bytes", "104857600\n"},
               {V1 "job/memory.limit_in_bytes", "314572800\n"}}},
    {190, "Slurm's --mem (400 MiB)", .variables = {{"SLURM_MEM_PER_NODE", "400"}}},
    {500, "", .variables = {{"SLURM_MEM_PER_NODE", "0"}}},
    {290, "Slurm's --mem-per-cpu on this node (600 MiB)",
     .variables = {{"SLURM_MEM_PER_CPU", "100"}, {"SLURM_CPUS_ON_NODE", "6"}}},
    {140, "Slurm's --mem-per-gpu on this node (300 MiB)",
     .variables = {{"SLURM_MEM_PER_GPU", "150"}, {"SLURM_GPUS_ON_NODE", "2"}}},
};

TEST_EACH(the_tightest_limit_is_shared_out_and_named, ST_COUNT(hosts)) {
    char root[] = "/tmp/steptune-limits-XXXXXX";
    make_host(root, hosts[iteration].files);
    for (const entry *each = hosts[iteration].variables; each->name; each++)
        setenv(each->name, each->text, true);
    st_room room = st_shared_room(root, 2, 10 * MIB);
    ck_assert(test_remove_folder(root));
    ck_assert_int_eq(room.free_bytes, hosts[iteration].each_mib * MIB);
    ck_assert_str_eq(room.limit, hosts[iteration].limit);
}

static const struct {
    int64_t kills;
    entry files[3];
} counters[] = {
    {2, {{"proc/self/cgroup", "0::/a\n"}, {V2 "a/memory.events", "oom 5\noom_kill 2\n"}}},
    {3,
     {{"proc/self/cgroup", "4:memory:/a\n"},
      {V1 "a/memory.oom_control", "oom_kill_disable 0\noom_kill 3\n"}}},
    {9, {{"proc/self/cgroup", "0::/\n"}}},
};

TEST_EACH(kills_are_counted_in_our_own_group_or_else_on_the_host, ST_COUNT(counters)) {
    char root[] = "/tmp/steptune-limits-XXXXXX";
    make_host(root, counters[iteration].files);
    write_file(root, (entry){"proc/vmstat", "pgfault 1\noom_kill 9\n"});
    int64_t kills = st_count_oom_kills(root);
    ck_assert(test_remove_folder(root));
    ck_assert_int_eq(kills, counters[iteration].kills);
}
