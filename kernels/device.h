/* A device runs programs. It is a table of functions and whatever state its kind keeps after it. */
#pragma once

#include "core/program.h"
#include "kernels/group.h"

#include <stdio.h>

typedef struct {
    int threads;             /* 0: as many as the affinity mask allows */
    const char *swap_folder; /* for a CPU's spill file; NULL to find one */
    int host_rank;           /* which of a host's GPUs to take, where it sees several */
} st_device_options;

typedef struct {
    double phase_ms[ST_PHASE_COUNT];
    /* The parts of that spent awaiting swaps, and all-reduces. */
    double swap_wait_ms, communication_ms;
    double clock_mhz; /* the device's, at the end; 0 if it does not tell */
    bool throttled;
} st_step_time;

static inline double st_step_ms(const st_step_time *time) {
    return time->phase_ms[ST_FORWARD] + time->phase_ms[ST_BACKWARD] + time->phase_ms[ST_OPTIMIZER];
}

/* When an instruction ran, from the start of the recording. For one that starts a transfer: when
 * the transfer itself did. */
typedef struct {
    double start_ms, end_ms;
} st_span;

typedef struct st_device st_device;

typedef struct {
    void (*destroy)(st_device *device);

    /* Between programs: sets the group whose members all-reduces reach, which all call this
     * together; or leaves it, with NULL. */
    st_status (*join)(st_device *device, const st_group *group, st_error *error);

    /* Allocates the arena and prepares every kernel, in place of any program loaded before. The
     * arena's contents are undefined. The program must stay until `unload`. */
    st_status (*load)(st_device *device, const st_program *program, st_error *error);
    /* Gives the memory back to the system. Harmless if nothing is loaded. */
    void (*unload)(st_device *device);

    /* Copy between host and arena, after all work started before. */
    st_status (*write)(st_device *device, int64_t offset, const void *bytes, int64_t count,
                       st_error *error);
    st_status (*read)(st_device *device, int64_t offset, void *bytes, int64_t count,
                      st_error *error);

    /* Starts instructions [first, end), and charges their time to their phases. */
    st_status (*run)(st_device *device, int32_t first, int32_t end, st_error *error);
    /* Waits for all work, and gives the time charged since the last call, by the device's clock. */
    st_status (*finish)(st_device *device, st_step_time *time, st_error *error);
    /* Records the runs up to the next `finish`, which completes `spans`: one for each instruction.
     */
    st_status (*record)(st_device *device, st_span *spans, st_error *error);

    /* The most memory in use since `load`, above that when the device was created, as the system
     * saw it; -1 if it does not tell. */
    int64_t (*peak_bytes)(st_device *device);
    /* What the system could give now, to all its users together. */
    int64_t (*free_bytes)(st_device *device);

    /* Runs instructions [first, end) on made-up data until all that happens only once is over:
     * loading kernels, connecting to the group, capturing a graph. It leaves the arena's contents
     * undefined. NULL if the device's first run is as good as any. A device that has it is also
     * taken to have a launch latency, and a clock that needs time under load to settle. */
    st_status (*rehearse)(st_device *device, int32_t first, int32_t end, st_error *error);
} st_device_functions;

struct st_device {
    const st_device_functions *functions;
    st_target target;
    char name[128];      /* "AMD EPYC 7763" */
    char libraries[256]; /* "oneDNN 2.6.3, SLEEF 3.5.1" */
    char identity[64];   /* of a device that ranks cannot share, as a GPU's UUID; else "" */
    /* Lines for the user, such as why "auto" chose it; or "". The runner empties it into each of
     * its replies. What is added after the device has been created becomes warnings. */
    char notice[1 << 16];
    /* A sign of life before slow work in `load`. Whoever uses the device may set it. */
    void (*progress)(void *observer, double expected_seconds);
    void *observer;
};

/* A notice with these words is of a library's kernel that was found wrong, and has been replaced.
 */
#define ST_WAS_DROPPED "was dropped"

/* Adds a line to the notice, if there is room. Write it as "what happened: details". However many
 * calls and ranks say that the same thing happened, the user is told once. */
ST_PRINTF(2) static inline void st_device_notify(st_device *device, const char *format, ...) {
    char line[sizeof(st_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *end = line; (end = strchr(end, '\n'));)
        *end = ' ';
    size_t used = strlen(device->notice), room = sizeof device->notice - used;
    if (!strstr(device->notice, line) && strlen(line) + 1 < room)
        snprintf(device->notice + used, room, "%s%s", used > 0 ? "\n" : "", line);
}

static inline void st_device_destroy(st_device *device) {
    if (device)
        device->functions->destroy(device);
}
