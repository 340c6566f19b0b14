/* Measures a runner from outside, through /proc. */
#include "harness/ranks/allowance.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MIB = 1 << 20,
    TRANSFER_THREADS = 2,    /* for swaps and for all-reduces */
    STIFLED_BYTES = 4 * MIB, /* a group with less room than this does little but reclaim */
};

/* The runner's command may be a script that starts the real one. */
static pid_t largest_in_family(pid_t head) {
    char path[64], children[512] = "";
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", (int)head, (int)head);
    FILE *file = fopen(path, "re");
    if (!file)
        return head;
    bool has_children = fgets(children, sizeof children, file) != NULL;
    fclose(file);
    pid_t largest = head, child;
    for (char *next = children; has_children && (child = (pid_t)strtol(next, &next, 10)) > 0;) {
        pid_t rival = largest_in_family(child);
        if (st_process_bytes(rival, "VmRSS:") > st_process_bytes(largest, "VmRSS:"))
            largest = rival;
    }
    return largest;
}

static st_room room_of(const st_tenant *tenant) {
    pid_t runner = largest_in_family(tenant->runner);
    int64_t resident_bytes =
        st_process_bytes(runner, "VmRSS:") + st_process_bytes(getpid(), "VmRSS:");
    return st_tighter_room(st_shared_room("", tenant->host_ranks, resident_bytes),
                           st_own_room(runner, tenant->threads + TRANSFER_THREADS));
}

/* With an arena, a runner stays within 3% and 24 MiB of its plan. */
st_room st_allowance(const st_tenant *tenant) {
    st_room room = room_of(tenant);
    if (!*room.limit)
        return room;
    int64_t margin =
        tenant->has_arena ? room.free_bytes / 32 + 32 * MIB : room.free_bytes / 8 + 64 * MIB;
    room.free_bytes -= margin < room.free_bytes / 2 ? margin : room.free_bytes / 2;
    return room;
}

void st_explain_lack(const st_tenant *tenant, st_error *failure) {
    st_room room = room_of(tenant);
    if (!strstr(failure->message, "out of memory"))
        st_error_locate(failure, "out of memory");
    if (*room.limit)
        st_error_set(failure, ST_NO_MEMORY, "%s; the limit is %s", failure->message, room.limit);
}

st_status st_explain_fate(pid_t runner, st_runner_fate fate, st_error *failure) {
    st_room room = fate == ST_DIED ? st_own_room(runner, 0) : st_shared_room("", 1, 0);
    if (fate == ST_OOM_KILLED)
        st_error_set(failure, ST_NO_MEMORY,
                     "out of memory: the kernel killed the runner; the limit is %s",
                     *room.limit ? room.limit : "the host's memory");
    else if (fate == ST_STALLED && *room.limit && room.free_bytes < STIFLED_BYTES)
        st_error_set(failure, ST_NO_MEMORY, "%s, out of memory; the limit is %s", failure->message,
                     room.limit);
    else if (fate == ST_DIED && *room.limit)
        st_error_set(failure, ST_CRASHED, "%s, perhaps for lack of memory under %s",
                     failure->message, room.limit);
    return failure->status;
}
