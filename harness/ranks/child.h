/* Starts and ends a runner's process. It has a process group of its own, dies with its parent,
 * ignores SIGUSR1, SIGTERM and SIGINT, and sees none of MPI's variables. Its descriptors are
 * /dev/null (0), our standard error (1 and 2), and the three of "harness/protocol/protocol.h". */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    pid_t id;          /* 0 if there is none */
    int socket, relay; /* our ends */
    char *window;      /* the relay's; may be NULL */
    int64_t oom_kills; /* `st_count_oom_kills` at its start */
} st_child;

/* `command` is a program and its arguments, ending in NULL; or NULL for our own runner. */
st_status st_child_start(const char *const *command, st_child *child, st_error *error);

/* It stays unreaped. */
bool st_child_has_ended(const st_child *child);

/* Of a child that has hung up. Fails, as with "the runner exited with status 3". */
st_status st_child_describe_end(const st_child *child, st_error *error);

/* Kills the child's process group, reaps the child and closes the socket. Harmless without one. */
void st_child_kill(st_child *child);
