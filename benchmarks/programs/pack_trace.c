/* Packs a trace of buffers, and prints the arena's sizes as JSON. The trace is a CSV file with the
 * columns id, lower, upper and size. Used by packing.py. */
#include "strategies/lower/pack.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_STEP = 1 << 24 };

typedef ST_LIST(st_buffer) buffer_list;

static bool parse_row(char *line, st_buffer *buffer) {
    int64_t fields[3];
    char *at = strchr(line, ',');
    for (int i = 0; i < ST_COUNT(fields); i++) {
        if (!at || *at != ',')
            return false;
        fields[i] = strtoll(at + 1, &at, 10);
    }
    *buffer =
        (st_buffer){.first = (int32_t)fields[0], .end = (int32_t)fields[1], .bytes = fields[2]};
    return 0 <= fields[0] && fields[0] < fields[1] && fields[1] <= MAX_STEP && fields[2] >= 0 &&
           fields[2] < INT64_C(1) << 40;
}

static st_status read_trace(st_pool *pool, const char *path, buffer_list *buffers,
                            st_error *error) {
    FILE *file = fopen(path, "r");
    if (!file)
        return ST_FAIL(error, ST_BAD_INPUT, "%s: cannot be opened", path);
    st_status status = ST_OK;
    char line[256];
    for (int number = 1; status == ST_OK && fgets(line, sizeof line, file); number++) {
        st_buffer buffer;
        if (number == 1)
            continue;
        if (!parse_row(line, &buffer))
            status =
                ST_FAIL(error, ST_BAD_INPUT, "%s:%d: expected id,lower,upper,size", path, number);
        else if (!ST_PUSH(pool, buffers, buffer))
            status = ST_OUT_OF_MEMORY(error);
    }
    (void)fclose(file);
    return status;
}

static st_status measure(buffer_list buffers, int64_t effort, int64_t enough_bytes,
                         st_error *error) {
    clock_t start = clock();
    int64_t greedy_bytes;
    ST_TRY(st_pack(buffers.items, buffers.count, &greedy_bytes, error));
    int64_t arena_bytes = greedy_bytes;
    ST_TRY(
        st_pack_tighten(buffers.items, buffers.count, effort, enough_bytes, &arena_bytes, error));
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    ST_TRY(st_pack_check(buffers.items, buffers.count, &arena_bytes, error));
    printf("{\"greedy_bytes\": %" PRId64 ", \"arena_bytes\": %" PRId64 ", \"seconds\": %.3f}\n",
           greedy_bytes, arena_bytes, seconds);
    return ST_OK;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        (void)fprintf(stderr, "usage: %s TRACE TIMES_THE_DEFAULT_EFFORT ENOUGH_BYTES\n", argv[0]);
        return 2;
    }
    st_pool pool = {0};
    st_error error;
    buffer_list buffers = {0};
    st_status status = read_trace(&pool, argv[1], &buffers, &error);
    if (status == ST_OK)
        status = measure(buffers, ST_PACK_EFFORT * strtoll(argv[2], NULL, 10),
                         strtoll(argv[3], NULL, 10), &error);
    if (status != ST_OK)
        (void)fprintf(stderr, "%s\n", error.message);
    st_pool_release(&pool);
    return status != ST_OK;
}
