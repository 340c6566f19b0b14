/* NVRTC, and the cache of what it has compiled, which lasts as long as the device. */
#include "kernels/cuda/kernel.h"

#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ARCHITECTURES = 256 };

static st_status explain(nvrtcProgram program, nvrtcResult result, st_error *error) {
    size_t size = 0;
    char *log = program && nvrtcGetProgramLogSize(program, &size) == NVRTC_SUCCESS
                    ? calloc(1, size + 1)
                    : NULL;
    if (log)
        nvrtcGetProgramLog(program, log);
    st_error_set(error, ST_FAILED, "NVRTC: %s %s", nvrtcGetErrorString(result), log ? log : "");
    free(log);
    return ST_FAILED;
}

/* The newest architecture that NVRTC knows, up to the GPU's. It lists them in ascending order. */
static int known_architecture(int wanted) {
    int count = 0, known[MAX_ARCHITECTURES];
    if (nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS || count > MAX_ARCHITECTURES ||
        nvrtcGetSupportedArchs(known) != NVRTC_SUCCESS)
        return wanted;
    while (count > 0 && known[count - 1] > wanted)
        count--;
    return count > 0 ? known[count - 1] : wanted;
}

/* Straight to machine code, since a driver refuses the PTX of a newer toolkit. A GPU that is newer
 * than the toolkit gets PTX, which its driver compiles. */
static st_status load(const st_cuda *cuda, const char *source, CUmodule *module, st_error *error) {
    int known = known_architecture(cuda->architecture);
    bool native = known == cuda->architecture;
    char architecture[48];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=%s_%d",
             native ? "sm" : "compute", known);
    nvrtcProgram program = NULL;
    size_t size = 0;
    nvrtcResult result = nvrtcCreateProgram(&program, source, "chain.cu", 0, NULL, NULL);
    if (result == NVRTC_SUCCESS)
        result = nvrtcCompileProgram(program, 1, (const char *[]){architecture});
    if (result == NVRTC_SUCCESS)
        result = (native ? nvrtcGetCUBINSize : nvrtcGetPTXSize)(program, &size);
    char *image = result == NVRTC_SUCCESS ? malloc(size) : NULL;
    if (result == NVRTC_SUCCESS)
        result = image ? (native ? nvrtcGetCUBIN : nvrtcGetPTX)(program, image)
                       : NVRTC_ERROR_OUT_OF_MEMORY;
    st_status status =
        result == NVRTC_SUCCESS
            ? st_cuda_check_driver(cuModuleLoadData(module, image), "cuModuleLoadData", error)
            : explain(program, result, error);
    free(image);
    if (program)
        nvrtcDestroyProgram(&program);
    return status;
}

st_status st_cuda_compile(st_cuda *cuda, const char *source, CUfunction *function,
                          st_error *error) {
    if ((*function = st_map_get(&cuda->compiled, source)))
        return ST_OK;
    CUmodule module = NULL;
    ST_TRY(load(cuda, source, &module, error));
    const char *key = st_pool_text(&cuda->pool, source, strlen(source));
    if (!key || !ST_PUSH(&cuda->pool, &cuda->modules, module)) {
        cuModuleUnload(module);
        return ST_OUT_OF_MEMORY(error);
    }
    ST_TRY(st_cuda_check_driver(cuModuleGetFunction(function, module, "chain"),
                                "cuModuleGetFunction", error));
    return st_map_put(&cuda->pool, &cuda->compiled, key, *function) ? ST_OK
                                                                    : ST_OUT_OF_MEMORY(error);
}
