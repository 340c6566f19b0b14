/* The file that a CPU swaps to. It has no name, so nothing is left behind however the process
 * ends, and it is written past the page cache, so that memory is really freed. */
#pragma once

#include "core/base/error.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char folder[PATH_MAX];
    int file;    /* -1 while there is none */
    bool direct; /* if not, the file system lacks direct I/O, and its cache is dropped by hand */
} st_spill;

/* Checks the folder, or with NULL finds one: $TMPDIR, /var/tmp, /tmp or the current one. */
st_status st_spill_choose_folder(st_spill *spill, const char *folder, st_error *error);

/* Reserves the space, so that a full disk shows now and not in the middle of a step. */
st_status st_spill_open(st_spill *spill, int64_t bytes, st_error *error);
void st_spill_close(st_spill *spill);

/* The address, the offset and the size are multiples of ST_SPILL_ALIGNMENT. */
st_status st_spill_move(const st_spill *spill, bool out, char *memory, int64_t offset,
                        int64_t bytes, st_error *error);
