/* Memory as Linux sees it: the arena, and what this process holds. */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char *start;
    int64_t bytes;
} st_arena;

/* Under `ulimit -v` or `-d`, starts the threads while their stacks have room: OpenMP ends the
 * process if it cannot. */
st_status st_memory_start_threads(int threads, st_error *error);

/* Maps the arena, on huge pages where the system allows, and touches all of it, so that no step
 * pays for page faults. Fails, rather than be killed, if there is not that much free. */
st_status st_arena_map(st_arena *arena, int64_t bytes, int threads, st_error *error);
void st_arena_unmap(st_arena *arena); /* harmless if it is `{0}` */

/* Gives the heap's free pages back. */
void st_memory_trim_heap(void);

/* Measures the growth of resident memory. */
typedef struct {
    int64_t baseline_bytes;
    int64_t stale_peak_bytes; /* an earlier peak that the system would not forget, or 0 */
} st_memory_gauge;

st_memory_gauge st_memory_gauge_start(void);
void st_memory_gauge_reset(st_memory_gauge *gauge);         /* forgets the peak */
int64_t st_memory_gauge_peak(const st_memory_gauge *gauge); /* -1 if the system does not tell */
