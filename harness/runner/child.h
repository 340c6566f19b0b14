/* Starts and ends a runner's process, set apart as "harness/runner/runner.h" describes. */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    pid_t id;   /* 0 if there is none */
    int socket; /* our end; -1 if there is none */
    int relay;  /* likewise: "harness/runner/relay.h" */
    char *window;
    int64_t oom_kills; /* `st_count_oom_kills` at its start */
} st_child;

#define ST_NO_CHILD ((st_child){.socket = -1, .relay = -1})

/* `command` is as in `st_runner_options`. */
st_status st_child_start(const char *const *command, st_child *child, st_error *error);

/* It stays unreaped. */
bool st_child_has_ended(const st_child *child);

/* Of a child that has hung up: "the runner exited with status 3". */
void st_child_describe_end(const st_child *child, char *message, size_t capacity);

/* Kills the child's process group, reaps the child and closes the socket. Harmless without one. */
void st_child_kill(st_child *child);
