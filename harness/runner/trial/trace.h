/* A step's timeline, in the Trace Event Format that Perfetto opens. */
#pragma once

#include "kernels/device.h"

/* `spans` has one for each instruction. Bit i of `phases` keeps phase i, and 0 keeps all. */
st_status st_trace_write(const char *path, const st_program *program, const st_span *spans,
                         int phases, st_error *error);
