/* A faulty GPU for the tests of `doctor`, to load in place of the CUDA module. It keeps an arena,
 * but computes nothing. It crashes on a matmul, and with $IDLE_DEVICE_HANGS hangs on everything. */
#include "kernels/module.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *arena;
static const st_program *loaded;

static void unload(st_device *device) {
    (void)device;
    free(arena);
    arena = NULL;
}

static st_status join(st_device *device, const st_group *group, st_error *error) {
    (void)device, (void)group, (void)error;
    return ST_OK;
}

static st_status load(st_device *device, const st_program *program, st_error *error) {
    (void)error;
    unload(device);
    loaded = program;
    arena = malloc((size_t)program->arena_bytes);
    return ST_OK;
}

static st_status write_arena(st_device *device, int64_t offset, const void *bytes, int64_t count,
                             st_error *error) {
    (void)device, (void)error;
    memcpy(arena + offset, bytes, (size_t)count);
    return ST_OK;
}

static st_status read_arena(st_device *device, int64_t offset, void *bytes, int64_t count,
                            st_error *error) {
    (void)device, (void)error;
    memcpy(bytes, arena + offset, (size_t)count);
    return ST_OK;
}

static st_status run(st_device *device, int32_t first, int32_t end, st_error *error) {
    (void)device, (void)end, (void)error;
    while (getenv("IDLE_DEVICE_HANGS"))
        pause();
    if (loaded->instructions.items[first].op == ST_OP_MATMUL)
        raise(SIGKILL);
    return ST_OK;
}

static st_status finish(st_device *device, st_step_time *time, st_error *error) {
    (void)device, (void)time, (void)error;
    return ST_OK;
}

static int64_t free_bytes(st_device *device) {
    (void)device;
    return 1 << 30;
}

static st_status no_workspace(void *context, const st_instruction *instruction, int64_t *bytes,
                              st_error *error) {
    (void)context, (void)instruction, (void)error;
    *bytes = 0;
    return ST_OK;
}

/* A host has two of them. */
static st_status create(const st_device_options *options, st_device **device, st_error *error) {
    (void)error;
    static const st_device_functions functions = {.destroy = unload,
                                                  .join = join,
                                                  .load = load,
                                                  .unload = unload,
                                                  .write = write_arena,
                                                  .read = read_arena,
                                                  .run = run,
                                                  .finish = finish,
                                                  .free_bytes = free_bytes};
    static st_device idle = {
        &functions,
        {"cuda", 1, .workspace_bytes = no_workspace, .precisions = 1 << ST_PRECISION_TF32},
        .name = "idle",
        .identity = "GPU-0"};
    idle.identity[strlen("GPU-")] = options->host_rank % 2 ? '1' : '0';
    *device = &idle;
    return ST_OK;
}

const st_module steptune_module = {STEPTUNE_VERSION, create};
