/* Runs a kernel one block at a time, with a fiber for each thread. A warp runs until it reaches a
 * barrier before the next one starts, so a missing barrier gives wrong numbers in one of the two
 * orders. */
#include "tests/cuda/standins/shim.hpp"

#include "kernels/cuda/gpu/arguments.h"
#include "tests/cuda/standins/standin.h"

#include <sys/mman.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#define LEAVE_STACK(...) __sanitizer_start_switch_fiber(__VA_ARGS__)
#define ENTER_STACK(...) __sanitizer_finish_switch_fiber(__VA_ARGS__)
#else
#define LEAVE_STACK(fake, bottom, bytes) ((void)(fake), (void)(bottom), (void)(bytes))
#define ENTER_STACK(...) (void)0
#endif

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr size_t STACK_BYTES = 64 << 10, GUARD_BYTES = 64 << 10;
constexpr unsigned WARP = 32;

enum state { READY, AT_BARRIER, AT_SHUFFLE, DONE };

struct context {
    void *registers[5];
    bool saved;
    ucontext_t start;
};

struct fiber {
    state now;
    unsigned mask, source_lane;
    uint64_t sent, received;
    char *stack;
    context own;
};

fiber fibers[ST_GPU_THREADS];
context scheduler;
const void *main_stack;
size_t main_stack_bytes;
void (*running)(st_gpu_arguments);
const st_gpu_arguments *running_arguments;

/* ucontext only starts a fiber, since it makes a system call for each switch. These two are not
 * sanitized, or ASan would wipe the red zones of the fiber's stack. */
__attribute__((noinline, no_sanitize_address)) void restore(context *to) {
    if (to->saved)
        __builtin_longjmp(to->registers, 1);
    setcontext(&to->start);
}

__attribute__((noinline, no_sanitize_address)) void jump(context *from, context *to) {
    from->saved = true;
    if (!__builtin_setjmp(from->registers))
        restore(to);
}

void yield(state now) {
    void *fake = nullptr;
    fibers[threadIdx.x].now = now;
    LEAVE_STACK(&fake, main_stack, main_stack_bytes);
    jump(&fibers[threadIdx.x].own, &scheduler);
    ENTER_STACK(fake, nullptr, nullptr);
}

void serve() {
    ENTER_STACK(nullptr, &main_stack, &main_stack_bytes);
    for (;;) {
        running(*running_arguments);
        yield(DONE);
    }
}

void create(fiber &f) {
    void *guard = mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(guard != MAP_FAILED && mprotect(guard, GUARD_BYTES, PROT_NONE) == 0);
    f.stack = (char *)guard + GUARD_BYTES;
    getcontext(&f.own.start);
    f.own.start.uc_stack.ss_sp = f.stack;
    f.own.start.uc_stack.ss_size = STACK_BYTES;
    makecontext(&f.own.start, serve, 0);
}

void resume(unsigned thread) {
    void *fake = nullptr;
    if (!fibers[thread].stack)
        create(fibers[thread]);
    threadIdx = dim3(thread, 0, 0);
    LEAVE_STACK(&fake, fibers[thread].stack, STACK_BYTES);
    jump(&scheduler, &fibers[thread].own);
    ENTER_STACK(fake, nullptr, nullptr);
}

/* Until every lane has finished or reached a barrier. */
void run_warp(unsigned first, bool backwards) {
    fiber *lanes = fibers + first;
    for (unsigned shuffling = 1; shuffling;) {
        shuffling = 0;
        for (unsigned i = 0; i < WARP; i++) {
            unsigned lane = backwards ? WARP - 1 - i : i;
            if (lanes[lane].now == READY)
                resume(first + lane);
            shuffling |= (unsigned)(lanes[lane].now == AT_SHUFFLE) << lane;
        }
        for (fiber *f = lanes; f < lanes + WARP; f++) {
            if (f->now != AT_SHUFFLE)
                continue;
            REQUIRE(f->mask == shuffling && (shuffling >> f->source_lane & 1));
            f->received = lanes[f->source_lane].sent;
            f->now = READY;
        }
    }
}

void run_block(bool backwards) {
    for (unsigned done = 0; done < blockDim.x;) {
        for (unsigned thread = 0; thread < blockDim.x; thread++)
            fibers[thread].now = READY;
        for (unsigned first = 0; first < blockDim.x; first += WARP)
            run_warp(backwards ? blockDim.x - WARP - first : first, backwards);
        for (unsigned thread = 0; thread < blockDim.x; thread++)
            done += fibers[thread].now == DONE;
        REQUIRE(done == 0 || done == blockDim.x); /* all reach a barrier, or none */
    }
}

/* As "softmax.8", for the test that every width of every kernel is tried. */
void note_packed_kernel(const void *kernel) {
#define NOTE(name)                                                                                 \
    if (kernel == st_gpu_##name(width))                                                            \
        standin_note_use(width == 1 ? #name ".1" : width == 4 ? #name ".4" : #name ".8");
    static const int widths[] = {1, 4, 8};
    for (int width : widths) {
        ST_GPU_PACKED_KERNELS(NOTE)
    }
}

} // namespace

void __syncthreads() {
    yield(AT_BARRIER);
}

void *shim_aligned(void *address, size_t bytes) {
    REQUIRE((uintptr_t)address % bytes == 0);
    return address;
}

uint64_t shim_shuffle(uint64_t bits, unsigned mask, int lane_mask) {
    fiber &f = fibers[threadIdx.x];
    f.sent = bits;
    f.mask = mask;
    f.source_lane = (threadIdx.x ^ lane_mask) % WARP;
    yield(AT_SHUFFLE);
    return f.received;
}

void standin_run_kernel(const void *kernel, const void *arguments, dim3 grid, dim3 block) {
    REQUIRE(block.x % WARP == 0);
    note_packed_kernel(kernel);
    bool backwards = standin_is_early();
    running = (void (*)(st_gpu_arguments))kernel;
    running_arguments = (const st_gpu_arguments *)arguments;
    gridDim = grid;
    blockDim = block;
    for (uint64_t i = 0, count = (uint64_t)grid.x * grid.y; i < count; i++) {
        uint64_t number = backwards ? count - 1 - i : i;
        blockIdx = dim3(number % grid.x, number / grid.x, 0);
        run_block(backwards);
    }
}
