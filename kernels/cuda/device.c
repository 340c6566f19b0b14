/* The CUDA device's functions, and the module's one entry. */
#include "kernels/cuda/clocks.h"
#include "kernels/cuda/cudnn/plans.h"
#include "kernels/cuda/generated/builtins.h"
#include "kernels/cuda/matmul/library.h"
#include "kernels/cuda/replay.h"
#include "kernels/module.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { LEAST_ARCHITECTURE = 80, FAULT_FIELDS = 3 };

typedef struct {
    st_device device;
    st_cuda cuda;
    st_cuda_timeline timeline;
    st_replay replay;
    st_clocks clocks;
    st_pool pool; /* of the loaded program */
    int64_t free_at_start, least_free;
} cuda_device;

static int64_t driver_free_bytes(void) {
    size_t free_bytes = 0, total = 0;
    return cudaMemGetInfo(&free_bytes, &total) == cudaSuccess ? (int64_t)free_bytes : -1;
}

static void unload(st_device *device) {
    cuda_device *self = (cuda_device *)device;
    st_replay_forget(&self->replay);
    st_cuda_timeline_unload(&self->timeline);
    st_pool_release(&self->pool);
}

static st_status fill(const cuda_device *self, void *start, int byte, int64_t count,
                      st_error *error) {
    return st_cuda_check(cudaMemsetAsync(start, byte, (size_t)count, self->cuda.stream),
                         "cudaMemsetAsync", error);
}

static st_status clear_fault(const cuda_device *self, st_error *error) {
    return fill(self, self->cuda.fault, 0, FAULT_FIELDS * sizeof(int64_t), error);
}

static st_status load(st_device *device, const st_program *program, st_error *error) {
    cuda_device *self = (cuda_device *)device;
    unload(device);
    ST_TRY(clear_fault(self, error));
    st_status status = st_cuda_timeline_load(&self->timeline, &self->pool, program, error);
    self->least_free = driver_free_bytes();
    if (status != ST_OK)
        unload(device);
    return status;
}

/* A copy of pageable memory may block, so the wait with a deadline comes first. */
static st_status copy(cuda_device *self, void *to, const void *from, int64_t count,
                      enum cudaMemcpyKind kind, st_error *error) {
    ST_TRY(st_nccl_wait(&self->timeline.nccl, self->cuda.stream, error));
    ST_CUDA(cudaMemcpyAsync(to, from, (size_t)count, kind, self->cuda.stream));
    return st_cuda_check(cudaStreamSynchronize(self->cuda.stream), "a copy", error);
}

static st_status check_range(const cuda_device *self, int64_t offset, int64_t count,
                             st_error *error) {
    const st_program *program = self->timeline.program;
    if (!program || offset < 0 || count < 0 || offset + count > program->arena_bytes)
        return ST_FAIL(error, ST_FAILED, "a copy leaves the arena");
    return ST_OK;
}

static st_status write_arena(st_device *device, int64_t offset, const void *bytes, int64_t count,
                             st_error *error) {
    cuda_device *self = (cuda_device *)device;
    ST_TRY(check_range(self, offset, count, error));
    return copy(self, self->timeline.arena + offset, bytes, count, cudaMemcpyHostToDevice, error);
}

static st_status read_arena(st_device *device, int64_t offset, void *bytes, int64_t count,
                            st_error *error) {
    cuda_device *self = (cuda_device *)device;
    ST_TRY(check_range(self, offset, count, error));
    return copy(self, bytes, self->timeline.arena + offset, count, cudaMemcpyDeviceToHost, error);
}

static st_status run(st_device *device, int32_t first, int32_t end, st_error *error) {
    cuda_device *self = (cuda_device *)device;
    const st_program *program = self->timeline.program;
    if (!program || first < 0 || end > program->instructions.count)
        return ST_FAIL(error, ST_FAILED, "no such instructions are loaded");
    return first < end ? st_replay_run(&self->replay, &self->timeline, (st_run){first, end}, error)
                       : ST_OK;
}

/* The clock is read before the wait, while the GPU is likely still at work. */
static st_status finish(st_device *device, st_step_time *time, st_error *error) {
    cuda_device *self = (cuda_device *)device;
    int64_t fault[FAULT_FIELDS];
    *time = (st_step_time){0};
    st_clocks_read(&self->clocks, time);
    ST_TRY(copy(self, fault, self->cuda.fault, sizeof fault, cudaMemcpyDeviceToHost, error));
    ST_TRY(st_cuda_timeline_read(&self->timeline, time, error));
    int64_t free_bytes = driver_free_bytes();
    self->least_free = free_bytes < self->least_free ? free_bytes : self->least_free;
    if (fault[0])
        return ST_FAIL(error, ST_BAD_INPUT,
                       "index %" PRId64 " is out of range for an axis of size %" PRId64, fault[1],
                       fault[2]);
    return ST_OK;
}

/* The first run loads kernels and connects NCCL. The second is captured, and is the graph's first
 * launch. Zeros are harmless to every kernel, but an index that is computed from them may be out of
 * range, which means nothing. NaNs are left behind, since zeros would hide a read of what was never
 * written from the check of the gradients. */
static st_status rehearse(st_device *device, int32_t first, int32_t end, st_error *error) {
    enum { RUNS = 2, NAN_BYTE = 0xff };
    cuda_device *self = (cuda_device *)device;
    if (!self->timeline.program)
        return ST_FAIL(error, ST_FAILED, "no such instructions are loaded");
    int64_t bytes = self->timeline.program->arena_bytes;
    ST_TRY(fill(self, self->timeline.arena, 0, bytes, error));
    for (int i = 0; i < RUNS; i++) {
        ST_TRY(run(device, first, end, error));
        ST_TRY(clear_fault(self, error));
        ST_TRY(finish(device, &(st_step_time){0}, error));
    }
    return fill(self, self->timeline.arena, NAN_BYTE, bytes, error);
}

static st_status record(st_device *device, st_span *spans, st_error *error) {
    (void)error;
    ((cuda_device *)device)->timeline.spans = spans;
    return ST_OK;
}

static st_status join(st_device *device, const st_group *group, st_error *error) {
    cuda_device *self = (cuda_device *)device;
    st_replay_forget(&self->replay);
    st_nccl_leave(&self->timeline.nccl);
    return group ? st_nccl_join(&self->timeline.nccl, group, error) : ST_OK;
}

static int64_t peak_bytes(st_device *device) {
    const cuda_device *self = (cuda_device *)device;
    return self->least_free < 0 || self->least_free > self->free_at_start
               ? -1
               : self->free_at_start - self->least_free;
}

/* Less what is taken after the arena has been sized: the kernels that cuDNN and cuBLASLt load, the
 * CUDA graph, and NCCL's buffers. Those grow with the number of links, of which large GPUs have
 * more. */
static int64_t free_bytes(st_device *device) {
    (void)device;
    int64_t bytes = driver_free_bytes();
    int64_t reserved = st_cuda_clamp(bytes / 16, INT64_C(1536) << 20, INT64_C(3072) << 20);
    return bytes > 2 * reserved ? bytes - reserved : bytes / 2;
}

static void destroy(st_device *device) {
    cuda_device *self = (cuda_device *)device;
    unload(device);
    st_nccl_leave(&self->timeline.nccl);
    st_clocks_close(&self->clocks);
    for (int32_t i = 0; i < self->cuda.modules.count; i++)
        cuModuleUnload(self->cuda.modules.items[i]);
    st_cudnn_destroy(&self->cuda);
    st_lt_destroy(self->cuda.cublaslt);
    for (int i = 0; i <= ST_LANE_COUNT; i++) {
        cudaStream_t stream = i < ST_LANE_COUNT ? self->timeline.lanes[i] : self->cuda.stream;
        if (stream)
            cudaStreamDestroy(stream);
    }
    if (self->cuda.fault)
        cudaFree(self->cuda.fault);
    st_pool_release(&self->cuda.pool);
    free(self);
}

static const st_device_functions functions = {destroy,     join,       load,       unload,
                                              write_arena, read_arena, run,        finish,
                                              record,      peak_bytes, free_bytes, rehearse};

static st_status workspace_bytes(void *context, const st_instruction *instruction, int64_t *bytes,
                                 st_error *error) {
    return st_cuda_workspace(context, instruction, bytes, error);
}

static const char *kernel_name(void *context, const st_instruction *instruction, int index) {
    return st_cuda_kernel_name(context, instruction, index);
}

/* Only this call is documented to tell the MIG instances of one GPU apart. */
static st_status identify(st_device *device, int ordinal, st_error *error) {
    CUdevice gpu;
    CUuuid uuid;
    ST_TRY(st_cuda_check_driver(cuDeviceGet(&gpu, ordinal), "cuDeviceGet", error));
    ST_TRY(st_cuda_check_driver(cuDeviceGetUuid_v2(&uuid, gpu), "cuDeviceGetUuid", error));
    int length = snprintf(device->identity, sizeof device->identity, "GPU");
    for (int i = 0; i < 16; i++) /* as NVML and nvidia-smi spell it */
        length += snprintf(device->identity + length, sizeof device->identity - (size_t)length,
                           "%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "",
                           (unsigned char)uuid.bytes[i]);
    return ST_OK;
}

static void describe(cuda_device *self, const struct cudaDeviceProp *properties) {
    st_device *device = &self->device;
    snprintf(device->name, sizeof device->name, "%.127s", properties->name);
    int nccl = st_nccl_version();
    snprintf(device->libraries, sizeof device->libraries, "CUDA %d.%d, cuDNN %zu, NCCL %d.%d.%d",
             CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, cudnnGetVersion(), nccl / 10000,
             nccl / 100 % 100, nccl % 100);
    device->target = (st_target){"cuda",
                                 1,
                                 ST_CUDA_ALIGNMENT,
                                 workspace_bytes,
                                 &self->cuda,
                                 .kernel_name = kernel_name,
                                 .flops_per_second = 0.25e12 * properties->multiProcessorCount,
                                 .memory_bytes_per_second = 1.5e12,
                                 .speedups = {1, self->cuda.architecture >= 90 ? 9 : 5,
                                              self->cuda.architecture >= 90 ? 18 : 10},
                                 .wants_causal = true,
                                 .swap_bytes_per_second = 20e9,
                                 .precisions = 1 << ST_PRECISION_TF32 | 1 << ST_PRECISION_BF16};
}

/* A rank that sees one GPU takes that. With more ranks than GPUs some get the same, which rank 0
 * finds out from their identities, and refuses. */
static st_status start(cuda_device *self, int host_rank, st_error *error) {
    int count = 0;
    ST_CUDA(cudaGetDeviceCount(&count));
    if (count < 1)
        return ST_FAIL(error, ST_FAILED, "no GPU is visible");
    struct cudaDeviceProp properties;
    ST_CUDA(cudaGetDeviceProperties(&properties, host_rank % count));
    st_cuda *cuda = &self->cuda;
    cuda->architecture = 10 * properties.major + properties.minor;
    cuda->multiprocessors = properties.multiProcessorCount;
    if (cuda->architecture < LEAST_ARCHITECTURE)
        return ST_FAIL(error, ST_FAILED, "%.100s is sm_%d, and steptune needs sm_%d or later",
                       properties.name, cuda->architecture, LEAST_ARCHITECTURE);
    ST_CUDA(cudaSetDevice(host_rank %
                          count)); /* which also makes the context current for the driver's calls */
    ST_CUDA(cudaStreamCreateWithFlags(&cuda->stream, cudaStreamNonBlocking));
    for (int lane = 0; lane < ST_LANE_COUNT; lane++)
        ST_CUDA(cudaStreamCreateWithFlags(&self->timeline.lanes[lane], cudaStreamNonBlocking));
    void *fault = NULL;
    ST_CUDA(cudaMalloc(&fault, FAULT_FIELDS * sizeof(int64_t) +
                                   ST_GPU_MOST_DIGESTS * sizeof(st_gpu_digest)));
    cuda->fault = fault;
    cuda->digests = (st_gpu_digest *)(cuda->fault + FAULT_FIELDS);
    st_cuda_load_nvrtc_builtins();
    ST_TRY(st_lt_create(&cuda->cublaslt, error));
    ST_TRY(st_cudnn_create(cuda, error));
    ST_TRY(identify(&self->device, host_rank % count, error));
    describe(self, &properties);
    self->clocks = st_clocks_open(self->device.identity);
    self->free_at_start = driver_free_bytes();
    return ST_OK;
}

static st_status create(const st_device_options *options, st_device **device, st_error *error) {
    cuda_device *self = calloc(1, sizeof *self);
    if (!self)
        return ST_OUT_OF_MEMORY(error);
    self->device.functions = &functions;
    self->cuda.device = &self->device;
    self->timeline.cuda = &self->cuda;
    st_nccl_configure();
    st_status status = start(self, options->host_rank, error);
    if (status == ST_OK)
        *device = &self->device;
    else
        destroy(&self->device);
    return status;
}

__attribute__((visibility("default"))) const st_module steptune_module = {STEPTUNE_VERSION, create};
