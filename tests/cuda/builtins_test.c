/* With NVIDIA's own NVRTC, which needs no GPU. */
#include "kernels/cuda/generated/builtins.h"
#include "tests/support/test.h"

#include <dlfcn.h>
#include <nvrtc.h>
#include <stdio.h>

TEST(nvrtc_finds_its_builtins_by_name_without_a_search) {
    int major, minor;
    char name[64];
    ck_assert_int_eq(nvrtcVersion(&major, &minor), NVRTC_SUCCESS);
    snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.%d", major, minor);
    st_cuda_load_nvrtc_builtins();
    ck_assert_ptr_nonnull(dlopen(name, RTLD_LAZY | RTLD_NOLOAD));
}
