/* Opens a device by the name of its kind, such as "cpu" or "cuda". */
#pragma once

#include "core/text/names.h"
#include "kernels/device.h"

/* `kind` is "auto" or a row of the table in devices.c. */
st_status st_device_create(const char *kind, const st_device_options *options, st_device **device,
                           st_error *error);

/* The kinds that it takes. */
st_names st_device_kinds(void);
