/* GPUs, errors and launches, of the runtime and the driver. */
#include "kernels/cuda/gpu/arguments.h"
#include "tests/cuda/standins/standin.h"

#include <cuda.h>
#include <stdlib.h>

static int current_gpu = -1;

int standin_current_gpu(void) {
    return current_gpu;
}

int standin_gpu_count(void) {
    return standin_setting("STANDIN_GPUS", 1);
}

bool standin_is_last_gpu(void) {
    return current_gpu == standin_gpu_count() - 1;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = standin_gpu_count();
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

/* So few multiprocessors make small tensors take several turns of a kernel's loop. */
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    REQUIRE(device >= 0 && device < standin_gpu_count());
    *prop = (struct cudaDeviceProp){.name = "CUDA stand-in",
                                    .major = standin_setting("STANDIN_MAJOR", 8),
                                    .multiProcessorCount = 2};
    prop->uuid.bytes[15] = (char)(standin_setting("STANDIN_MIG", 0) ? 0 : device);
    return cudaSuccess;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    REQUIRE(ordinal >= 0 && ordinal < standin_gpu_count());
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev) {
    *uuid = (CUuuid){{[0] = (char)standin_setting("STANDIN_MIG", 0), [15] = (char)dev}};
    return CUDA_SUCCESS;
}

cudaError_t cudaSetDevice(int device) {
    REQUIRE(device >= 0 && device < standin_gpu_count());
    current_gpu = device;
    return standin_sticky_error();
}

cudaError_t cudaGetLastError(void) {
    return standin_sticky_error();
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory"
           : error == cudaErrorIllegalAddress ? "an illegal memory access was encountered"
           : error == cudaErrorNoDevice       ? "no CUDA-capable device is detected"
           : error == cudaErrorStreamCaptureInvalidated
               ? "operation failed due to a previous error during capture"
           : error == cudaErrorStreamCaptureUnjoined ? "capturing stream has unjoined work"
           : error == cudaErrorNotReady              ? "device not ready"
                                                     : "invalid resource handle";
}

/* The driver numbers these errors as the runtime does. */
CUresult cuGetErrorString(CUresult error, const char **pStr) {
    *pStr = cudaGetErrorString((cudaError_t)error);
    return CUDA_SUCCESS;
}

typedef struct {
    const void *kernel;
    standin_generated *generated;
    dim3 grid, block;
    st_gpu_arguments arguments;
} launch;

/* A kernel is loaded when it first runs. */
static void load_lazily(const void *kernel) {
    enum { MAX_KERNELS = 4096 };
    static const void *loaded[MAX_KERNELS];
    int i = 0;
    while (loaded[i] && loaded[i] != kernel)
        REQUIRE(++i < MAX_KERNELS);
    if (!loaded[i])
        standin_work_for(STANDIN_FIRST_TIME_MS);
    loaded[i] = kernel;
}

static bool run(void *state) {
    const launch *self = state;
    load_lazily(self->generated ? (const void *)self->generated : self->kernel);
    if (standin_is_dry())
        return true;
    if (standin_strikes("sticky"))
        standin_fail_kernel();
    else if (self->generated)
        self->generated(&self->arguments, self->grid.x, self->block.x);
    else
        standin_run_kernel(self->kernel, &self->arguments, self->grid, self->block);
    return true;
}

static cudaError_t start(launch self, void **parameters, cudaStream_t stream) {
    self.arguments = *(const st_gpu_arguments *)parameters[0];
    REQUIRE(self.grid.x >= 1 && self.grid.x <= INT32_MAX);
    REQUIRE(self.grid.y >= 1 && self.grid.y <= UINT16_MAX && self.grid.z == 1);
    REQUIRE(self.block.x >= 1 && self.block.x <= 1024 && self.block.y == 1 && self.block.z == 1);
    for (int i = 0; i < ST_GPU_MAX_POINTERS; i++)
        REQUIRE(!self.arguments.data[i] || standin_on_device(self.arguments.data[i], 0));
    return standin_enqueue(stream, run, &self, sizeof self);
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream) {
    REQUIRE(func && sharedMem == 0 && blockDim.x <= ST_GPU_THREADS); /* its launch bounds */
    return start((launch){.kernel = func, .grid = gridDim, .block = blockDim}, args, stream);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
    REQUIRE(f && gridDimY == 1 && sharedMemBytes == 0 && !extra);
    launch self = {.generated = (standin_generated *)f,
                   .grid = {gridDimX, gridDimY, gridDimZ},
                   .block = {blockDimX, blockDimY, blockDimZ}};
    return (CUresult)start(self, kernelParams, hStream);
}
