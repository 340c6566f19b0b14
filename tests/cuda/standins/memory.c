/* The runtime's memory. Fresh memory reads as NaN, and lies between pages that cannot be touched.
 */
#include "tests/cuda/standins/standin.h"

#include <sanitizer/asan_interface.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_BLOCKS = 16 };

typedef struct {
    char *start;
    size_t bytes, mapped_bytes;
    bool on_device;
    int allocation; /* how many had been made with it */
} block;

static block blocks[MAX_BLOCKS];
static size_t used_bytes;
static int allocations;

int standin_allocations(void) {
    return allocations;
}

int standin_blocks_left(int allocations_then) {
    int count = 0;
    for (const block *b = blocks; b < blocks + MAX_BLOCKS; b++)
        count += b->start && b->on_device && b->allocation <= allocations_then;
    return count;
}

static size_t capacity_bytes(void) {
    return (size_t)standin_setting("STANDIN_GIB", 4) << 30;
}

bool standin_take(size_t bytes) {
    bool fits = bytes <= capacity_bytes() - used_bytes;
    used_bytes += fits ? bytes : 0;
    return fits;
}

void standin_give_back(size_t bytes) {
    used_bytes -= bytes;
}

static block *block_of(const void *start, size_t bytes) {
    for (block *b = blocks; b < blocks + MAX_BLOCKS; b++)
        if (b->start && (uintptr_t)start >= (uintptr_t)b->start &&
            (uintptr_t)start + bytes <= (uintptr_t)b->start + b->bytes)
            return b;
    return NULL;
}

bool standin_on_device(const void *start, size_t bytes) {
    const block *b = block_of(start, bytes);
    return b && b->on_device;
}

bool standin_apart(const void *first, size_t first_bytes, const void *second, size_t second_bytes) {
    return !first_bytes || !second_bytes || (uintptr_t)first + first_bytes <= (uintptr_t)second ||
           (uintptr_t)second + second_bytes <= (uintptr_t)first;
}

void standin_open_memory(bool open) {
    for (const block *b = blocks; b < blocks + MAX_BLOCKS; b++)
        if (b->start && b->on_device)
            REQUIRE(!mprotect(b->start, b->mapped_bytes, open ? PROT_READ | PROT_WRITE : 0));
}

static cudaError_t allocate(void **pointer, size_t bytes, bool on_device) {
    UNLESS_BROKEN();
    REQUIRE(standin_current_gpu() >= 0);
    REQUIRE(!standin_forbids_unsafe_calls());
    allocations += on_device;
    if (on_device && (standin_strikes("memory") || !standin_take(bytes)))
        return cudaErrorMemoryAllocation;
    block *b = blocks;
    while (b->start)
        REQUIRE(++b < blocks + MAX_BLOCKS);
    size_t page = (size_t)getpagesize(), mapped = (bytes + page - 1) / page * page;
    char *guard = mmap(NULL, mapped + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(guard != MAP_FAILED && !mprotect(guard + page, mapped, PROT_READ | PROT_WRITE));
    *b = (block){memset(guard + page, standin_is_dry() ? 0 : 0xff, mapped), bytes, mapped,
                 on_device, allocations};
    ASAN_POISON_MEMORY_REGION(b->start + bytes, mapped - bytes);
    standin_open_memory(false);
    *pointer = b->start;
    return cudaSuccess;
}

static cudaError_t release(void *pointer, bool on_device) {
    cudaError_t result = cudaDeviceSynchronize();
    if (!pointer)
        return result;
    block *b = block_of(pointer, 0);
    REQUIRE(b && b->start == pointer && b->on_device == on_device);
    size_t page = (size_t)getpagesize();
    ASAN_UNPOISON_MEMORY_REGION(b->start, b->mapped_bytes);
    munmap(b->start - page, b->mapped_bytes + 2 * page);
    standin_give_back(on_device ? b->bytes : 0);
    *b = (block){0};
    return result;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    return allocate(devPtr, size, true);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags) {
    REQUIRE(flags == cudaHostAllocDefault);
    return allocate(pHost, size, false);
}

cudaError_t cudaFree(void *devPtr) {
    return release(devPtr, true);
}

cudaError_t cudaFreeHost(void *ptr) {
    return release(ptr, false);
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *free = capacity_bytes() - used_bytes;
    *total = capacity_bytes();
    return standin_sticky_error();
}

typedef struct {
    void *to;
    const void *from; /* NULL to fill with `value` */
    size_t bytes;
    int value;
} transfer;

static bool move(void *state) {
    const transfer *t = state;
    if (t->from)
        memcpy(t->to, t->from, t->bytes);
    else
        memset(t->to, t->value, t->bytes);
    return true;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    REQUIRE(standin_on_device(devPtr, count));
    return standin_enqueue(stream, move, &(transfer){devPtr, NULL, count, value}, sizeof(transfer));
}

/* Only a copy of pinned memory returns before it is done. */
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    REQUIRE(kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToHost);
    const void *host = kind == cudaMemcpyHostToDevice ? src : dst;
    REQUIRE(standin_on_device(kind == cudaMemcpyHostToDevice ? dst : src, count));
    REQUIRE(!standin_on_device(host, 0));
    bool is_pinned = block_of(host, 0);
    REQUIRE(is_pinned || !standin_is_captured(stream));
    if (!is_pinned && kind == cudaMemcpyHostToDevice)
        standin_note_upload();
    if (kind == cudaMemcpyDeviceToHost && standin_is_dry())
        src = NULL; /* nothing was computed, so what lies there may be any bytes, even a NaN's */
    cudaError_t result =
        standin_enqueue(stream, move, &(transfer){dst, src, count, 0}, sizeof(transfer));
    if (!is_pinned)
        return cudaStreamSynchronize(stream);
    REQUIRE(block_of(host, count));
    standin_note_use("pinned");
    return result;
}
