/* A fuzz target gives any bytes to one of our readers, which must take them or refuse them with a
 * cause. libFuzzer drives it in the `fuzz` preset, and replay.c in the others. */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Always returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

/* Writes a file into a temporary folder that is removed at exit, and returns its path. A target
 * always uses the same name. */
const char *fuzz_file(const char *name, const void *bytes, size_t count);

/* Aborts unless the reader took the input, or blamed it with a message. True if it took it. */
bool fuzz_taken(st_status status, const st_error *error);
