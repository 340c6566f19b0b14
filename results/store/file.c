/* Atomic replacement of files. */
#include "results/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static bool is_stream(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && !S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode);
}

static bool fail_with(int cause) {
    errno = cause;
    return false;
}

/* A path to a file that is not there yet, with the links in its folder followed. */
static bool find_in_folder(const char *path, char target[PATH_MAX]) {
    char folder[PATH_MAX], real[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path);
    if (!realpath(folder, real))
        return false;
    return snprintf(target, PATH_MAX, "%s/%s", real, path + folder_length(path)) < PATH_MAX ||
           fail_with(ENAMETOOLONG);
}

bool st_file_target(const char *path, char target[PATH_MAX]) {
    if (realpath(path, target))
        return true;
    if (errno != ENOENT || !*path) /* links in a circle end here, with ELOOP */
        return false;
    char link[PATH_MAX] = "", next[PATH_MAX];
    if (readlink(path, link, sizeof link - 1) < 0)
        return find_in_folder(path, target);
    int length = *link == '/' ? 0 : folder_length(path);
    return snprintf(next, sizeof next, "%.*s%s", length, path, link) < PATH_MAX
               ? st_file_target(next, target)
               : fail_with(ENAMETOOLONG);
}

/* Opens the temporary file, or returns false with `errno` set. */
static bool begin_replacement(const char *path, st_replacement *file) {
    if (!st_file_target(path, file->target))
        return false;
    struct stat old;
    bool exists = stat(file->target, &old) == 0;
    if (exists && S_ISDIR(old.st_mode))
        return fail_with(EISDIR);
    if (exists && access(file->target, W_OK) != 0)
        return false;
    /* Not mkstemp, whose files ignore the umask. Hosts that share a folder may share a pid. */
    for (unsigned attempt = 0;; attempt++) {
        snprintf(file->temporary, sizeof file->temporary, "%.*s.steptune-%ld-%u.tmp",
                 folder_length(file->target), file->target, (long)getpid(), attempt);
        file->descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file->descriptor >= 0)
            break;
        if (errno != EEXIST)
            return false;
    }
    if (exists)
        (void)fchmod(file->descriptor, old.st_mode & 0777); /* some file systems have no modes */
    return true;
}

/* Closes the descriptor, and keeps in `errno` the first thing that went wrong. */
static bool close_after(int descriptor, bool succeeded) {
    int cause = errno;
    bool closed = close(descriptor) == 0;
    return succeeded ? closed : fail_with(cause);
}

static bool write_stream(const char *path, const void *bytes, size_t length) {
    int descriptor = open(path, O_WRONLY | O_CLOEXEC);
    return descriptor >= 0 && close_after(descriptor, st_file_write_all(descriptor, bytes, length));
}

/* Renames the temporary file if it was written, and else removes it. */
static bool end_replacement(st_replacement *file, bool written) {
    written = written && fsync(file->descriptor) == 0;
    if (!close_after(file->descriptor, written) || rename(file->temporary, file->target) != 0) {
        int cause = errno;
        unlink(file->temporary);
        return fail_with(cause);
    }
    st_file_sync_folder(file->target);
    return true;
}

static bool write_and_rename(const char *path, const void *bytes, size_t length) {
    st_replacement file;
    return begin_replacement(path, &file) &&
           end_replacement(&file, st_file_write_all(file.descriptor, bytes, length));
}

st_status st_replacement_begin(const char *path, st_replacement *file, st_error *error) {
    if (is_stream(path))
        return ST_FAIL(error, ST_BAD_INPUT, "cannot write %s: it is not a regular file", path);
    if (!begin_replacement(path, file))
        return ST_FAIL(error, ST_BAD_INPUT, "cannot write %s: %s", path, strerror(errno));
    return ST_OK;
}

st_status st_replacement_commit(st_replacement *file, st_error *error) {
    if (!end_replacement(file, true))
        return ST_FAIL(error, ST_FAILED, "cannot write %s: %s", file->target, strerror(errno));
    return ST_OK;
}

void st_replacement_abandon(st_replacement *file) {
    end_replacement(file, false);
}

static bool is_writable(const char *path) {
    if (is_stream(path))
        return access(path, W_OK) == 0;
    st_replacement file;
    if (!begin_replacement(path, &file))
        return false;
    st_replacement_abandon(&file);
    return true;
}

st_status st_file_check_writable(const char *path, st_error *error) {
    if (!is_writable(path))
        return ST_FAIL(error, ST_BAD_INPUT, "cannot write %s: %s", path, strerror(errno));
    return ST_OK;
}

st_status st_file_replace(const char *path, const void *bytes, size_t length, st_error *error) {
    if (!(is_stream(path) ? write_stream : write_and_rename)(path, bytes, length))
        return ST_FAIL(error, ST_FAILED, "cannot write %s: %s", path, strerror(errno));
    return ST_OK;
}

bool st_file_same(const char *path, const char *other) {
    struct stat a, b;
    if (stat(path, &a) == 0 && stat(other, &b) == 0)
        return S_ISREG(a.st_mode) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
    char first[PATH_MAX], second[PATH_MAX];
    return st_file_target(path, first) && st_file_target(other, second) &&
           strcmp(first, second) == 0;
}

bool st_file_write_all(int descriptor, const void *bytes, size_t length) {
    const char *next = bytes;
    while (length > 0) {
        ssize_t written = write(descriptor, next, length);
        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            return written < 0 ? false : fail_with(ENOSPC);
        next += written;
        length -= (size_t)written;
    }
    return true;
}

void st_file_sync_folder(const char *path) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path);
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return;
    (void)fsync(descriptor);
    close(descriptor);
}
