/* Finding and loading the CUDA module. It is never unloaded, as CUDA keeps threads of its own. */
#include "kernels/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A build leaves the module beside the program, and an install in lib/steptune. */
static bool find_module(char *path, size_t size) {
    static const char *const folders[] = {"", "/../lib/steptune"};
    char program[PATH_MAX] = "";
    const char *slash =
        readlink("/proc/self/exe", program, sizeof program - 1) > 0 ? strrchr(program, '/') : NULL;
    for (int i = 0; slash && i < ST_COUNT(folders); i++) {
        snprintf(path, size, "%.*s%s/libsteptune_cuda.so", (int)(slash - program), program,
                 folders[i]);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

static st_status load(const st_module **module, st_error *error) {
    char found[PATH_MAX + 64];
    const char *named = getenv("STEPTUNE_CUDA_MODULE");
    if (!named && !find_module(found, sizeof found))
        return ST_FAIL(error, ST_FAILED,
                       "libsteptune_cuda.so is not beside the program or in ../lib/steptune; it is "
                       "built where the CUDA toolkit, cuDNN and NCCL are found");
    void *library = dlopen(named ? named : found, RTLD_NOW | RTLD_LOCAL);
    *module = library ? dlsym(library, "steptune_module") : NULL;
    const char *cause = *module ? NULL : dlerror();
    if (cause && strstr(cause, "libcuda.so"))
        return ST_FAIL(error, ST_FAILED, "no NVIDIA driver is installed");
    if (cause && strstr(cause, "cannot open shared object") && !strchr(cause, '/'))
        return ST_FAIL(error, ST_FAILED,
                       "%s; load the cluster's CUDA, cuDNN and NCCL, or run conda install -c "
                       "conda-forge cuda-cudart cuda-nvrtc libcublas cudnn nccl, and add their "
                       "folder to LD_LIBRARY_PATH",
                       cause);
    if (!*module)
        return ST_FAIL(error, ST_FAILED, "%s", cause ? cause : "the module is empty");
    if (strcmp((*module)->version, STEPTUNE_VERSION) != 0)
        return ST_FAIL(error, ST_FAILED, "the CUDA module is of version %s", (*module)->version);
    return ST_OK;
}

st_status st_cuda_create(const st_device_options *options, st_device **device, st_error *error) {
    const st_module *module = NULL;
    if (load(&module, error) == ST_OK && module->create(options, device, error) == ST_OK)
        return ST_OK;
    return ST_FAIL(error, ST_FAILED, "there is no usable GPU: %s", error->message);
}
