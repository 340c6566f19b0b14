/* Opens a device by the name of its kind, such as "cpu" or "cuda". */
#pragma once

#include "kernels/device.h"

/* `kind` is "auto" or a row of the table in devices.c. */
st_status st_device_create(const char *kind, const st_device_options *options, st_device **device,
                           st_error *error);

/* Fails, as `st_device_create` would, if there is no such kind. Touches no device. */
st_status st_device_check_kind(const char *kind, st_error *error);
