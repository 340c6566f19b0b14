/* The real cuDNN makes no handle without a GPU, but builds plans from a description of one. The
 * linker sends the device's calls here, where its handle is such a description: of an A100, or with
 * STANDIN_MAJOR=9 of an H100. */
#include "tests/cuda/standins/standin.h"

#include <cudnn.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <stdio.h>

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker's names */
__typeof__(cudnnCreate) __wrap_cudnnCreate;
__typeof__(nvrtcCompileProgram) __wrap_nvrtcCompileProgram;
__typeof__(cudnnDestroy) __wrap_cudnnDestroy;
__typeof__(cudnnSetStream) __wrap_cudnnSetStream;
__typeof__(cudnnBackendSetAttribute) __wrap_cudnnBackendSetAttribute,
    __real_cudnnBackendSetAttribute;

static cudnnBackendDescriptor_t properties;

static int describe_gpu(char *text, size_t size) {
    bool h100 = standin_setting("STANDIN_MAJOR", 8) == 9;
    return snprintf(
        text, size,
        "{\"deviceVer\": %d, \"multiProcessorCount\": %d, \"maxSharedMemoryPerBlockOptin\": %d,"
        " \"l2CacheSize\": %d, \"smClockRateKHz\": %d, \"memClockRateKHz\": %d, \"warpSize\": 32,"
        " \"maxSharedMemoryPerBlock\": 49152, \"reservedSharedMemoryPerBlock\": 1024,"
        " \"maxCtasPerSM\": 32, \"maxRegistersPerSM\": 65536, \"regsPerBlock\": 65536,"
        " \"maxThreadsPerBlock\": 1024, \"maxThreadsPerSM\": 2048,"
        " \"maxBlockSize\": [1024, 1024, 64], \"maxGridSize\": [2147483647, 65535, 65535],"
        " \"totalGlobalMem\": 85017493504, \"supportCoopLaunch\": 1, \"pciDeviceId\": 0,"
        " \"isTccDriver\": 0, \"cudaDeviceId\": 0, \"driverVer\": %d, \"deviceName\": \"none\","
        " \"oversizedSharedMemoryPerBlock\": 0, \"memoryBusWidth\": 5120}",
        h100 ? 900 : 800, h100 ? 132 : 108, h100 ? 232448 : 166912, h100 ? 52428800 : 41943040,
        h100 ? 1980000 : 1410000, h100 ? 2619000 : 1593000, CUDART_VERSION);
}

cudnnStatus_t __wrap_cudnnCreate(cudnnHandle_t *handle) {
    char text[1024];
    int length = describe_gpu(text, sizeof text);
    /* Once loaded, it is what cuDNN finds under its name, even where there is a real driver. */
    REQUIRE(dlopen(PRETEND_DRIVER, RTLD_NOW));
    REQUIRE(!cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &properties));
    REQUIRE(!__real_cudnnBackendSetAttribute(properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                             CUDNN_TYPE_CHAR, length, text));
    *handle = properties;
    return cudnnBackendFinalize(properties);
}

cudnnStatus_t __wrap_cudnnDestroy(cudnnHandle_t handle) {
    return cudnnBackendDestroyDescriptor(handle);
}

cudnnStatus_t __wrap_cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    return handle && streamId ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

static cudnnStatus_t set_properties(cudnnBackendDescriptor_t of, cudnnBackendAttributeName_t name) {
    return __real_cudnnBackendSetAttribute(of, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &properties);
}

cudnnStatus_t __wrap_cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                              cudnnBackendAttributeName_t attributeName,
                                              cudnnBackendAttributeType_t attributeType,
                                              int64_t elementCount, const void *arrayOfElements) {
    if (attributeName == CUDNN_ATTR_OPERATIONGRAPH_HANDLE)
        return CUDNN_STATUS_SUCCESS;
    if (attributeName == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
        return set_properties(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)
        REQUIRE(!set_properties(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP));
    return __real_cudnnBackendSetAttribute(descriptor, attributeName, attributeType, elementCount,
                                           arrayOfElements);
}

/* For the copies of weights. NVRTC's stand-in knows no H100, and cuDNN has the real one. */
nvrtcResult __wrap_nvrtcCompileProgram(nvrtcProgram prog, int numOptions,
                                       const char *const *options) {
    return prog && numOptions > 0 && options ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_INPUT;
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*) */
