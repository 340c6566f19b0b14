/* Reads /proc/PID/stat and /proc/PID/environ. */
#include "harness/mpi/processes.h"

#include <dirent.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_WRAPPERS = 4 }; /* scripts between a launcher and this process */

typedef struct {
    char name[16], state;
    pid_t parent;
} description;

static FILE *open_file(pid_t process, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)process, name);
    return fopen(path, "re");
}

static bool describe(pid_t process, description *about) {
    char line[256];
    FILE *file = open_file(process, "stat");
    if (!file)
        return false;
    bool read = fgets(line, sizeof line, file) != NULL;
    fclose(file);
    /* "123 (name) S 45 ..." */
    const char *open = read ? strchr(line, '(') : NULL, *close = read ? strrchr(line, ')') : NULL;
    if (!open || !close || strlen(close) < sizeof ") S ")
        return false;
    snprintf(about->name, sizeof about->name, "%.*s", (int)(close - open - 1), open + 1);
    about->state = close[strlen(") ")];
    about->parent = (pid_t)strtol(close + strlen(") S "), NULL, 10);
    return true;
}

pid_t st_ancestor_named(const char *name) {
    pid_t process = getppid();
    description about;
    for (int depth = 0; depth <= MAX_WRAPPERS && describe(process, &about); depth++) {
        if (strncmp(about.name, name, strlen(name)) == 0)
            return process;
        process = about.parent;
    }
    return 0;
}

static const char *value_of(const char *entry, const char *key) {
    return strncmp(entry, key, strlen(key)) == 0 ? entry + strlen(key) : NULL;
}

/* -1 if the process is not of that job. */
static int rank_in_job(pid_t process, const char *job) {
    FILE *file = open_file(process, "environ");
    if (!file)
        return -1;
    int rank = -1;
    bool belongs = false;
    char *entry = NULL;
    for (size_t capacity = 0; getdelim(&entry, &capacity, '\0', file) > 0;) {
        const char *its_job = value_of(entry, "PMIX_NAMESPACE=");
        const char *its_rank = value_of(entry, "PMIX_RANK=");
        belongs |= its_job && strcmp(its_job, job) == 0;
        rank = its_rank ? (int)strtol(its_rank, NULL, 10) : rank;
    }
    free(entry);
    fclose(file);
    return belongs ? rank : -1;
}

int st_stopped_rank(void) {
    const char *job = getenv("PMIX_NAMESPACE");
    DIR *all = job ? opendir("/proc") : NULL;
    if (!all)
        return -1;
    int rank = -1;
    for (const struct dirent *entry; rank < 0 && (entry = readdir(all));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        description about;
        if (process > 0 && describe(process, &about) && (about.state == 'T' || about.state == 't'))
            rank = rank_in_job(process, job);
    }
    closedir(all);
    return rank;
}
