/* A library that is already loaded is found under its name, wherever it came from. */
#include "kernels/cuda/generated/builtins.h"

#include <dlfcn.h>
#include <limits.h>
#include <nvrtc.h>
#include <stdio.h>
#include <string.h>

void st_cuda_load_nvrtc_builtins(void) {
    int major, minor;
    Dl_info nvrtc;
    if (nvrtcVersion(&major, &minor) != NVRTC_SUCCESS ||
        !dladdr(__extension__(void *) nvrtcVersion, &nvrtc))
        return;
    const char *slash = strrchr(nvrtc.dli_fname, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d",
             slash ? (int)(slash + 1 - nvrtc.dli_fname) : 0, nvrtc.dli_fname, major, minor);
    dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}
