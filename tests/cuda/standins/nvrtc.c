/* NVRTC and the driver's modules. The host's compiler makes a shared library, kept in the build
 * folder for later runs, and its path serves as the machine code. */
#include "tests/cuda/standins/standin.h"

#include <cuda.h>
#include <dlfcn.h>
#include <limits.h>
#include <nvrtc.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#define CHECKS "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
#else
#define CHECKS "-fno-sanitize=all"
#endif

/* Declaring the mathematics takes half the time of reading math.h. The macros are as in shim.hpp.
 */
static const char wrapper[] =
    "float fabsf(float), floorf(float), ceilf(float), sqrtf(float), expf(float), logf(float),\n"
    "    sinf(float), cosf(float), erff(float), tanhf(float),\n"
    "    fmodf(float, float), powf(float, float), exp2f(float);\n"
    "#define __builtin_assume_aligned(at, bytes) \\\n"
    "    ((__SIZE_TYPE__)(at) %% (bytes) ? __builtin_abort(), (at) : (at))\n"
    "#define __expf(x) exp2f(1.442695041f * (x))\n"
    "#define __fdividef(x, y) ((float)(x) / (y))\n"
    "#define __align__(bytes) __attribute__((aligned(bytes)))\n"
    "#define __launch_bounds__(threads)\n"
    "#define __device__\n"
    "#define __global__ static\n"
    "static struct { unsigned x; } blockIdx, threadIdx;\n"
    "%s"
    "void run_chain(const void *arguments, unsigned blocks, unsigned threads) {\n"
    "    for (blockIdx.x = blocks; blockIdx.x--;)\n"
    "        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)\n"
    "            chain(*(const pointers *)arguments);\n"
    "}\n";

struct _nvrtcProgram { /* NOLINT(*-reserved-*): the name is NVIDIA's */
    char *text;
    bool is_ptx;
    char library[sizeof STANDIN_CACHE + 32];
};

/* FNV-1a. */
static unsigned long long hash(const char *text) {
    unsigned long long value = 0xcbf29ce484222325;
    while (*text)
        value = (value ^ (unsigned char)*text++) * 0x100000001b3;
    return value;
}

nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = CUDA_VERSION / 1000;
    *minor = CUDA_VERSION % 1000 / 10;
    return NVRTC_SUCCESS;
}

static const int architectures[] = {75, 80, 90};

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs) {
    *numArchs = sizeof architectures / sizeof *architectures;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs) {
    memcpy(supportedArchs, architectures, sizeof architectures);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames) {
    REQUIRE(name && numHeaders == 0 && !headers && !includeNames);
    nvrtcProgram self = *prog = standin_copy(NULL, sizeof *self);
    REQUIRE(asprintf(&self->text, wrapper, src) > 0);
    snprintf(self->library, sizeof self->library, STANDIN_CACHE "/%016llx.so", hash(self->text));
    if (standin_folder()) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%016llx.cu", standin_folder(), hash(src));
        standin_publish(path, src, strlen(src));
    }
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    int major = (int)standin_setting("STANDIN_MAJOR", 8);
    prog->is_ptx = major > 9;
    const char *expected = prog->is_ptx ? "--gpu-architecture=compute_90"
                           : major == 9 ? "--gpu-architecture=sm_90"
                                        : "--gpu-architecture=sm_80";
    REQUIRE(numOptions == 1 && strcmp(options[0], expected) == 0);
    if (standin_is_dry() || access(prog->library, R_OK) == 0)
        return NVRTC_SUCCESS;
    char source[PATH_MAX], draft[PATH_MAX];
    snprintf(source, sizeof source, "%s.%d.c", prog->library, (int)getpid());
    snprintf(draft, sizeof draft, "%s.%d.so", prog->library, (int)getpid());
    mkdir(STANDIN_CACHE, 0777);
    standin_publish(source, prog->text, strlen(prog->text));
    char *command[] = {STANDIN_COMPILER,   CHECKS, "-shared", "-fPIC", "-pipe", "-nostdlib",
                       "-Werror=implicit", "-o",   draft,     source,  NULL};
    pid_t child;
    int status = -1;
    if (posix_spawn(&child, command[0], NULL, NULL, command, environ) == 0)
        waitpid(child, &status, 0);
    unlink(source);
    return status == 0 && rename(draft, prog->library) == 0 ? NVRTC_SUCCESS
                                                            : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    REQUIRE(!prog->is_ptx);
    *cubinSizeRet = sizeof prog->library;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    REQUIRE(!prog->is_ptx);
    memcpy(cubin, prog->library, sizeof prog->library);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t *ptxSizeRet) {
    *ptxSizeRet = sizeof prog->library;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char *ptx) {
    standin_note_use("ptx");
    memcpy(ptx, prog->library, sizeof prog->library);
    return NVRTC_SUCCESS;
}

/* The compiler has written to standard error, so the log is empty. */
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
    REQUIRE(prog);
    *logSizeRet = 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
    REQUIRE(prog);
    *log = '\0';
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
    return result == NVRTC_ERROR_COMPILATION ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR unknown";
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    free((*prog)->text);
    free(*prog);
    *prog = NULL;
    return NVRTC_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    if (standin_sticky_error())
        return (CUresult)standin_sticky_error();
    REQUIRE(standin_current_gpu() >= 0);
    *module = dlopen(standin_is_dry() ? NULL : image, RTLD_NOW | RTLD_LOCAL);
    if (!*module)
        standin_abort(__func__, dlerror());
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    REQUIRE(strcmp(name, "chain") == 0);
    *hfunc = standin_is_dry() ? (void *)hmod : dlsym(hmod, "run_chain");
    return *hfunc ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule hmod) {
    return dlclose(hmod) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}
