/* The collective interface, through the rank. */
#include "harness/runner/relay.h"

#include "harness/protocol/protocol.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

static st_status call(st_relay_kind kind, int64_t count, st_error *error) {
    st_relay_call message = {kind, count};
    char done = 0;
    ssize_t moved;
    while ((moved = send(ST_RELAY_SOCKET, &message, sizeof message, MSG_NOSIGNAL)) < 0 &&
           errno == EINTR)
        continue;
    while (moved > 0 && recv(ST_RELAY_SOCKET, &done, 1, 0) < 0 && errno == EINTR)
        continue;
    return done ? ST_OK : ST_FAIL(error, ST_GROUP_BROKEN, ST_GROUP_BROKEN_MESSAGE);
}

static st_status average(const st_group *group, float *values, int64_t count, st_error *error) {
    const int64_t room = ST_RELAY_WINDOW_BYTES / sizeof(float);
    float *window = (float *)((const st_relay *)group)->window, share = 1 / (float)group->size;
    for (int64_t first = 0; first < count; first += room) {
        int64_t taken = count - first < room ? count - first : room;
        for (int64_t i = 0; i < taken; i++)
            window[i] = share * values[first + i];
        ST_TRY(call(ST_RELAY_SUM, taken, error));
        memcpy(values + first, window, (size_t)taken * sizeof(float));
    }
    return ST_OK;
}

static st_status gather(const st_group *group, const void *own, int64_t count, void *all,
                        st_error *error) {
    char *window = ((const st_relay *)group)->window;
    if (count * group->size > ST_RELAY_WINDOW_BYTES)
        return ST_FAIL(error, ST_FAILED, "a group of %d is too large", group->size);
    memcpy(window + group->rank * count, own, (size_t)count);
    ST_TRY(call(ST_RELAY_GATHER, count, error));
    memcpy(all, window, (size_t)(count * group->size));
    return ST_OK;
}

st_status st_relay_open(int rank, int size, st_relay *relay, st_error *error) {
    struct stat about;
    if (fstat(ST_RELAY_WINDOW, &about) != 0 || about.st_size < ST_RELAY_WINDOW_BYTES)
        return ST_FAIL(error, ST_FAILED,
                       "cannot share memory with this rank; is the size of files limited?");
    void *window =
        mmap(NULL, ST_RELAY_WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, ST_RELAY_WINDOW, 0);
    if (window == MAP_FAILED)
        return ST_FAIL(error, ST_NO_MEMORY, "out of memory: cannot reach the other ranks");
    *relay = (st_relay){{rank, size, average, gather}, window};
    return ST_OK;
}

void st_relay_close(st_relay *relay) {
    if (relay->window)
        munmap(relay->window, ST_RELAY_WINDOW_BYTES);
    relay->window = NULL;
}
