/* The CUDA device on the stand-ins, which read their STANDIN_ variables from the environment. */
#pragma once

#include "kernels/devices.h"
#include "tests/support/test.h"

#include <stdlib.h>

static inline st_status try_standin_device(st_device_options options, st_device **device,
                                           st_error *error) {
    setenv("STEPTUNE_CUDA_MODULE", STANDIN_MODULE, 1);
    return st_device_create("cuda", &options, device, error);
}

static inline st_device *create_standin_device(void) {
    st_error error;
    st_device *device = NULL;
    ASSERT_OK(try_standin_device((st_device_options){0}, &device, &error));
    return device;
}
