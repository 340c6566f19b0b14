/* The CPU's device functions: a program is loaded as an array of prepared calls, and run by going
 * down that array. */
#include "kernels/cpu/cpu.h"

#include "core/base/clock.h"
#include "core/base/map.h"
#include "kernels/cpu/kernel.h"
#include "kernels/cpu/limits.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/onednn/onednn.h"
#include "kernels/cpu/processor.h"
#include "kernels/cpu/threads.h"
#include "kernels/cpu/transfers/transfers.h"
#include "kernels/epilogue.h"

#include <inttypes.h>
#include <sleef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const st_kernel *kernel;
    st_cpu_call call;
    st_cpu_call tail; /* the part of an epilogue that the kernel left, if it has an instruction */
} prepared_call;

typedef struct {
    st_device device;
    st_cpu cpu;
    st_memory_gauge gauge;
    st_step_time time;
    st_recording recording;
    st_transfers transfers;

    st_pool workspace_pool;
    st_map known_workspaces; /* of `known_workspace`, by signature */

    /* The loaded program. */
    st_pool pool;
    st_arena arena;
    int64_t arena_bytes;
    prepared_call *calls;
    int32_t call_count;
} cpu_device;

typedef struct {
    uint64_t signature;
    int64_t bytes;
} known_workspace;

static st_status locate(const st_instruction *instruction, st_status status, st_error *error) {
    if (status != ST_OK)
        st_error_locate(error, "%s", st_op_describe(instruction->op)->name);
    return status;
}

/* Answers are remembered, for a search asks about the same calls in plan after plan. */
static st_status workspace_bytes(void *context, const st_instruction *instruction, int64_t *bytes,
                                 st_error *error) {
    cpu_device *self = context;
    st_kernels list = st_cpu_kernels(instruction->op);
    if (!list || (!list[1] && !list[0]->workspace)) {
        *bytes = 0;
        return ST_OK;
    }
    known_workspace answer = {.signature = st_call_signature(instruction)};
    known_workspace *known =
        st_map_find(&self->known_workspaces, &answer.signature, sizeof answer.signature);
    if (!known) {
        st_thread_settings before = st_threads_enter(self->cpu.threads);
        st_choice choice = st_kernel_choose(list, &self->cpu, instruction);
        st_status status =
            st_kernel_workspace(choice, &self->cpu, instruction, &answer.bytes, error);
        st_threads_leave(before);
        ST_TRY(locate(instruction, status, error));
        known = st_pool_copy(&self->workspace_pool, &answer, 1, sizeof answer);
        if (!known || !st_map_store(&self->workspace_pool, &self->known_workspaces,
                                    &known->signature, sizeof known->signature, known))
            return ST_OUT_OF_MEMORY(error);
    }
    *bytes = known->bytes;
    return ST_OK;
}

static const char *kernel_name(void *context, const st_instruction *instruction, int index) {
    const cpu_device *self = context;
    return st_kernel_name(st_cpu_kernels(instruction->op), &self->cpu, instruction, index);
}

static void unload(st_device *device) {
    cpu_device *self = (cpu_device *)device;
    st_transfers_unload(&self->transfers);
    for (int32_t i = 0; i < self->call_count; i++) {
        prepared_call *prepared = &self->calls[i];
        if (prepared->call.state && prepared->kernel->release)
            prepared->kernel->release(&prepared->call);
    }
    self->calls = NULL;
    self->call_count = 0;
    self->arena_bytes = 0;
    self->time = (st_step_time){0};
    self->recording.spans = NULL;
    st_pool_release(&self->pool);
    st_arena_unmap(&self->arena);
    st_memory_trim_heap();
}

static st_status prepare_call(cpu_device *self, const st_instruction *instruction,
                              st_error *error) {
    st_choice choice = st_kernel_choose(st_cpu_kernels(instruction->op), &self->cpu, instruction);
    if (!choice.kernel && st_op_describe(instruction->op)->kind != ST_KIND_TRANSFER)
        return ST_FAIL(error, ST_FAILED, "the CPU has no kernel for it");
    prepared_call *prepared = &self->calls[self->call_count++];
    prepared->kernel = choice.kernel;
    prepared->call = (st_cpu_call){&self->cpu, instruction, self->arena.start, &self->pool, NULL};
    if (choice.links < st_epilogue_links(instruction)) {
        st_epilogue_parts *split = ST_NEW(&self->pool, st_epilogue_parts, 1);
        if (!split)
            return ST_OUT_OF_MEMORY(error);
        st_split_epilogue(instruction, choice.links, split);
        prepared->tail = prepared->call;
        prepared->call.instruction = &split->head;
        prepared->tail.instruction = &split->tail;
        ST_TRY(st_cpu_elementwise.prepare(&prepared->tail, error));
    }
    return choice.kernel && choice.kernel->prepare ? choice.kernel->prepare(&prepared->call, error)
                                                   : ST_OK;
}

static st_status prepare_program(cpu_device *self, const st_program *program, st_error *error) {
    ST_TRY(st_arena_map(&self->arena, program->arena_bytes, self->cpu.threads, error));
    self->arena_bytes = program->arena_bytes;
    self->calls = ST_NEW(&self->pool, prepared_call, program->instructions.count);
    if (!self->calls)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < program->instructions.count; i++) {
        const st_instruction *instruction = &program->instructions.items[i];
        int64_t needed = 0;
        ST_TRY(workspace_bytes(self, instruction, &needed, error));
        if (needed > instruction->workspace_bytes)
            return ST_FAIL(error, ST_FAILED,
                           "the program was planned for another device or number of threads");
        ST_TRY(locate(instruction, prepare_call(self, instruction, error), error));
    }
    return st_transfers_load(&self->transfers, program, self->arena.start, error);
}

static st_status load(st_device *device, const st_program *program, st_error *error) {
    cpu_device *self = (cpu_device *)device;
    unload(device);
    st_memory_gauge_reset(&self->gauge);
    st_thread_settings before = st_threads_enter(self->cpu.threads);
    st_status status = prepare_program(self, program, error);
    st_threads_leave(before);
    if (status != ST_OK)
        unload(device);
    return status;
}

static st_status check_range(int64_t first, int64_t end, int64_t limit, const char *unit,
                             st_error *error) {
    if (first < 0 || end < first || end > limit)
        return ST_FAIL(error, ST_FAILED,
                       "%s [%" PRId64 ", %" PRId64 ") are not among the %" PRId64 " loaded", unit,
                       first, end, limit);
    return ST_OK;
}

static st_status write_arena(st_device *device, int64_t offset, const void *bytes, int64_t count,
                             st_error *error) {
    const cpu_device *self = (cpu_device *)device;
    ST_TRY(check_range(offset, offset + count, self->arena_bytes, "bytes", error));
    if (count > 0)
        memcpy(self->arena.start + offset, bytes, count);
    return ST_OK;
}

static st_status read_arena(st_device *device, int64_t offset, void *bytes, int64_t count,
                            st_error *error) {
    const cpu_device *self = (cpu_device *)device;
    ST_TRY(check_range(offset, offset + count, self->arena_bytes, "bytes", error));
    if (count > 0)
        memcpy(bytes, self->arena.start + offset, count);
    return ST_OK;
}

static st_status run_call(cpu_device *self, int32_t step, st_error *error) {
    const prepared_call *prepared = &self->calls[step];
    if (!prepared->kernel)
        return st_transfers_run(&self->transfers, step, &self->time, error);
    double start = self->recording.spans ? st_clock_seconds() : 0;
    st_status status = prepared->kernel->run(&prepared->call, error);
    if (status == ST_OK && prepared->tail.instruction)
        status = st_cpu_elementwise.run(&prepared->tail, error);
    st_recording_note(&self->recording, step, start);
    return locate(prepared->call.instruction, status, error);
}

/* Reads the clock only where the phase changes. */
static st_status run_calls(cpu_device *self, int32_t first, int32_t end, st_error *error) {
    double start = st_clock_seconds();
    for (int32_t i = first; i < end; i++) {
        const prepared_call *prepared = &self->calls[i];
        const st_instruction *instruction = prepared->call.instruction;
        ST_TRY(run_call(self, i, error));
        if (i + 1 == end || prepared[1].call.instruction->phase != instruction->phase) {
            double now = st_clock_seconds();
            self->time.phase_ms[instruction->phase] += (now - start) * 1e3;
            start = now;
        }
    }
    return ST_OK;
}

static st_status run(st_device *device, int32_t first, int32_t end, st_error *error) {
    cpu_device *self = (cpu_device *)device;
    ST_TRY(check_range(first, end, self->call_count, "instructions", error));
    st_thread_settings before = st_threads_enter_flushing(self->cpu.threads);
    st_status status = run_calls(self, first, end, error);
    st_threads_leave_flushing(before);
    return status;
}

static st_status finish(st_device *device, st_step_time *time, st_error *error) {
    (void)error;
    cpu_device *self = (cpu_device *)device;
    *time = self->time;
    self->time = (st_step_time){0};
    self->recording.spans = NULL;
    return ST_OK;
}

static st_status record(st_device *device, st_span *spans, st_error *error) {
    (void)error;
    ((cpu_device *)device)->recording = (st_recording){spans, st_clock_seconds()};
    return ST_OK;
}

static st_status join(st_device *device, const st_group *group, st_error *error) {
    (void)error;
    ((cpu_device *)device)->transfers.group = group;
    return ST_OK;
}

static int64_t peak_bytes(st_device *device) {
    return st_memory_gauge_peak(&((cpu_device *)device)->gauge);
}

static int64_t free_bytes(st_device *device) {
    (void)device;
    return st_shared_room("", 1, 0).free_bytes;
}

static void destroy(st_device *device) {
    cpu_device *self = (cpu_device *)device;
    unload(device);
    st_onednn_destroy(self->cpu.onednn);
    st_pool_release(&self->workspace_pool);
    free(self);
}

static const st_device_functions functions = {
    .destroy = destroy,
    .join = join,
    .load = load,
    .unload = unload,
    .write = write_arena,
    .read = read_arena,
    .run = run,
    .finish = finish,
    .record = record,
    .peak_bytes = peak_bytes,
    .free_bytes = free_bytes,
};

static void describe(cpu_device *self) {
    st_device *device = &self->device;
    device->functions = &functions;
    device->target = (st_target){
        "cpu",
        self->cpu.threads,
        ST_CPU_ALIGNMENT,
        workspace_bytes,
        self,
        .kernel_name = kernel_name,
        .flops_per_second = 80e9 * self->cpu.threads,
        .memory_bytes_per_second = 15e9,
        .swap_bytes_per_second = *self->transfers.spill.folder ? 1e9 : 0,
        .why_no_swapping = "no folder on a disk was found to swap to; name one with --swap-dir",
        .precisions = 1 << ST_PRECISION_BF16,
        .why_no_precision = {[ST_PRECISION_TF32] = "needs a GPU; a CPU has no such format"},
    };
    st_processor_name(device->name, sizeof device->name);
    const dnnl_version_t *onednn = dnnl_version();
    snprintf(device->libraries, sizeof device->libraries, "oneDNN %d.%d.%d, SLEEF %d.%d.%d (%s)",
             onednn->major, onednn->minor, onednn->patch, SLEEF_VERSION_MAJOR, SLEEF_VERSION_MINOR,
             SLEEF_VERSION_PATCHLEVEL, self->cpu.simd->name);
}

st_status st_cpu_create_with(const st_device_options *options, int instruction_set,
                             st_device **device, st_error *error) {
    if (options->threads < 0 || options->threads > ST_CPU_MAX_THREADS)
        return ST_FAIL(error, ST_BAD_INPUT, "cannot use %d threads; give from 1 to %d",
                       options->threads, ST_CPU_MAX_THREADS);
    st_cpu cpu = {.threads = options->threads, .simd = st_processor_simd(instruction_set)};
    if (!cpu.simd)
        return ST_FAIL(error, ST_FAILED, "this CPU has no instruction set %d", instruction_set);
    if (cpu.threads == 0)
        cpu.threads = (int)st_cpu_min(st_threads_available(), ST_CPU_MAX_THREADS);
    ST_TRY(st_memory_start_threads(cpu.threads, error));
    st_spill spill;
    ST_TRY(st_spill_choose_folder(&spill, options->swap_folder, error));
    ST_TRY(st_onednn_create(&cpu.onednn, error));
    cpu_device *self = calloc(1, sizeof *self);
    if (!self) {
        st_onednn_destroy(cpu.onednn);
        return ST_OUT_OF_MEMORY(error);
    }
    self->cpu = cpu;
    self->transfers = (st_transfers){spill, .recording = &self->recording};
    describe(self);
    self->gauge = st_memory_gauge_start();
    *device = &self->device;
    return ST_OK;
}

st_status st_cpu_create(const st_device_options *options, st_device **device, st_error *error) {
    return st_cpu_create_with(options, 0, device, error);
}

int st_cpu_instruction_set_count(void) {
    int count = 0;
    while (st_processor_simd(count))
        count++;
    return count;
}

const char *st_cpu_instruction_set_name(int instruction_set) {
    return st_processor_simd(instruction_set)->name;
}
