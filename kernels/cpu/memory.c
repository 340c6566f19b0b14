/* The arena's mapping, and the gauge. */
#include "kernels/cpu/memory.h"

#include "kernels/cpu/limits.h"
#include "kernels/cpu/threads.h"

#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { KIB = 1 << 10, MIB = 1 << 20, SMALL_PAGE = 4 * KIB, HUGE_PAGE = 2 * MIB };

static void do_nothing(const void *context, st_part part) {
    (void)context, (void)part;
}

st_status st_memory_start_threads(int threads, st_error *error) {
    st_room room = st_own_room(getpid(), threads);
    if (!*room.limit)
        return ST_OK;
    if (room.free_bytes < MIB)
        return ST_FAIL(error, ST_NO_MEMORY, "out of memory: no room for the stacks of %d threads",
                       threads);
    st_thread_settings before = st_threads_enter(threads);
    st_threads_run(threads, threads, do_nothing, NULL);
    st_threads_leave(before);
    return ST_OK;
}

static void touch_pages(const void *context, st_part part) {
    const st_arena *arena = context;
    for (int64_t page = part.first; page < part.end; page++)
        arena->start[page * SMALL_PAGE] = 0;
}

st_status st_arena_map(st_arena *arena, int64_t bytes, int threads, st_error *error) {
    int64_t free_bytes = st_room_here().free_bytes;
    if (bytes > free_bytes)
        return ST_FAIL(error, ST_NO_MEMORY,
                       "out of memory: the plan needs %.0f MiB, and %.0f are free",
                       (double)bytes / MIB, (double)free_bytes / MIB);
    /* A huge page must start at a multiple of its size: map one more, and cut off the ends. */
    int64_t rounded = bytes > 0 ? (bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE : HUGE_PAGE;
    char *mapping =
        mmap(NULL, rounded + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return ST_FAIL(error, ST_NO_MEMORY, "out of memory: cannot map the plan's %.0f MiB: %s",
                       (double)bytes / MIB, strerror(errno));
    size_t head = -(uintptr_t)mapping % HUGE_PAGE;
    if (head > 0)
        munmap(mapping, head);
    munmap(mapping + head + rounded, HUGE_PAGE - head);
    *arena = (st_arena){mapping + head, rounded};

    madvise(arena->start, rounded, MADV_HUGEPAGE); /* small pages serve if it is refused */
    st_threads_share(threads, (bytes + SMALL_PAGE - 1) / SMALL_PAGE, KIB, touch_pages, arena);
    return ST_OK;
}

void st_arena_unmap(st_arena *arena) {
    if (arena->start)
        munmap(arena->start, arena->bytes);
    *arena = (st_arena){0};
}

void st_memory_trim_heap(void) {
    malloc_trim(0);
}

static int64_t status_bytes(const char *key) {
    return st_process_bytes(getpid(), key);
}

st_memory_gauge st_memory_gauge_start(void) {
    /* Free pages left in the baseline would hide as much growth. */
    st_memory_trim_heap();
    return (st_memory_gauge){.baseline_bytes = status_bytes("VmRSS:")};
}

void st_memory_gauge_reset(st_memory_gauge *gauge) {
    FILE *file = fopen("/proc/self/clear_refs", "we");
    bool forgotten = false;
    if (file) {
        fputs("5", file); /* sets VmHWM to VmRSS */
        forgotten = fclose(file) == 0;
    }
    gauge->stale_peak_bytes = forgotten ? 0 : status_bytes("VmHWM:");
}

int64_t st_memory_gauge_peak(const st_memory_gauge *gauge) {
    int64_t peak = status_bytes("VmHWM:");
    /* The arena stays resident, so the present size is the next best thing. */
    if (peak <= gauge->stale_peak_bytes)
        peak = status_bytes("VmRSS:");
    if (peak < 0 || gauge->baseline_bytes < 0)
        return -1;
    return peak > gauge->baseline_bytes ? peak - gauge->baseline_bytes : 0;
}
