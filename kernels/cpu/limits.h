/* How much more memory a process may take, and which limit says so. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    int64_t free_bytes;
    /* For a message: "ulimit -v (2.00 GiB)". It is "" where only the host's memory binds. */
    char limit[256];
} st_room;

static inline st_room st_tighter_room(st_room a, st_room b) {
    return b.free_bytes < a.free_bytes ? b : a;
}

/* What each of `sharers` alike processes can count on of the host's memory, of this process's
 * control groups (memory.max and memory.high, or their version 1) and of Slurm's limit for the
 * node. Nothing may be counting toward Slurm's, so say what each holds. `root` is where proc/ and
 * sys/ are found: "" for this system's. */
st_room st_shared_room(const char *root, int sharers, int64_t resident_bytes);

/* What `ulimit -v` and `ulimit -d` leave to a process, once it has `threads` threads. INT64_MAX
 * without them. */
st_room st_own_room(pid_t process, int threads);

/* The tighter of the two, for this process alone. */
st_room st_room_here(void);

/* Under `ulimit -v`, keeps malloc from reserving 64 MiB of addresses for each thread, here and in
 * child processes. Call it before there are threads. */
void st_spare_address_space(void);

/* Grows whenever the kernel kills a process of our control group for lack of memory; or, where
 * that is not told, any process. */
int64_t st_count_oom_kills(const char *root);

/* A size in /proc/PID/status, such as "VmRSS:"; or -1. */
int64_t st_process_bytes(pid_t process, const char *key);
