/* Writing files so that a kill or a full disk leaves the old contents or the new, never a part. */
#pragma once

#include "core/base/error.h"

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

/* Fails with ST_BAD_INPUT unless `st_file_replace` could write `path` now. Leaves nothing behind,
 * and does not touch a file that is there. */
st_status st_file_check_writable(const char *path, st_error *error);

/* Writes a temporary file beside `path`, syncs it, renames it and syncs the folder. A reader that
 * has the old file open keeps it. A symbolic link is followed and the permissions are kept; a
 * device or pipe, such as /dev/stdout, is simply written to. */
st_status st_file_replace(const char *path, const void *bytes, size_t length, st_error *error);

/* The same in steps, for a regular file whose contents are not in memory: begin, write to the file
 * `temporary`, then commit or abandon. */
typedef struct {
    char target[PATH_MAX]; /* with links followed */
    char temporary[PATH_MAX + 64];
    int descriptor;
} st_replacement;

st_status st_replacement_begin(const char *path, st_replacement *file, st_error *error);
st_status st_replacement_commit(st_replacement *file, st_error *error);
void st_replacement_abandon(st_replacement *file);

/* Where writing to `path` would go, also through a link to a file that is not there yet. False with
 * `errno` set if there is no such place. */
bool st_file_target(const char *path, char target[PATH_MAX]);

/* True if both lead to one regular file, or to where one would be made. */
bool st_file_same(const char *path, const char *other);

/* Writes all the bytes, or returns false with `errno` set. */
bool st_file_write_all(int descriptor, const void *bytes, size_t length);

/* Makes the creation or renaming of `path` survive a power cut, where the file system can. */
void st_file_sync_folder(const char *path);
