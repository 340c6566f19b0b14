/* Linux's direct I/O on an unlinked file. */
#include "kernels/cpu/transfers/spill.h"

#include "core/base/pool.h"
#include "core/text/units.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* NULL if it has none. */
static const char *fault_of(const char *folder) {
    struct statfs system;
    struct stat about;
    if (statfs(folder, &system) != 0 || stat(folder, &about) != 0)
        return strerror(errno);
    if (!S_ISDIR(about.st_mode))
        return "it is not a folder";
    if (system.f_type == TMPFS_MAGIC || system.f_type == (__typeof__(system.f_type))RAMFS_MAGIC)
        return "it is held in memory (tmpfs), so swapping to it would free nothing";
    return access(folder, W_OK | X_OK) != 0 ? strerror(errno) : NULL;
}

st_status st_spill_choose_folder(st_spill *spill, const char *folder, st_error *error) {
    *spill = (st_spill){.file = -1};
    const char *fault = folder ? fault_of(folder) : NULL;
    if (fault)
        return ST_FAIL(error, ST_BAD_INPUT, "--swap-dir %s: %s", folder, fault);
    const char *usual[] = {getenv("TMPDIR"), "/var/tmp", "/tmp", "."};
    for (int i = 0; i < ST_COUNT(usual) && !folder; i++)
        folder = usual[i] && !fault_of(usual[i]) ? usual[i] : NULL;
    snprintf(spill->folder, sizeof spill->folder, "%s", folder ? folder : "");
    return ST_OK;
}

static int open_nameless(const char *folder) {
    int file = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file >= 0)
        return file;
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/steptune-spill-XXXXXX", folder);
    file = mkostemp(path, O_CLOEXEC);
    if (file >= 0)
        unlink(path);
    return file;
}

st_status st_spill_open(st_spill *spill, int64_t bytes, st_error *error) {
    spill->file = open_nameless(spill->folder);
    if (spill->file >= 0 && (fallocate(spill->file, 0, 0, bytes) == 0 || errno == EOPNOTSUPP)) {
        spill->direct = fcntl(spill->file, F_SETFL, O_DIRECT) == 0;
        return ST_OK;
    }
    st_error_set(error, ST_FAILED,
                 "cannot make a spill file of %s in %s: %s; choose another folder with --swap-dir",
                 st_format_bytes(bytes).text, spill->folder, strerror(errno));
    st_spill_close(spill);
    return ST_FAILED;
}

void st_spill_close(st_spill *spill) {
    if (spill->file >= 0)
        close(spill->file);
    spill->file = -1;
}

static bool move_all(int file, bool out, char *memory, int64_t offset, int64_t bytes) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t moved = out ? pwrite(file, memory + done, (size_t)(bytes - done), offset + done)
                            : pread(file, memory + done, (size_t)(bytes - done), offset + done);
        if (moved == 0)
            errno = EIO;
        if (moved <= 0 && errno != EINTR)
            return false;
        done += moved > 0 ? moved : 0;
    }
    return true;
}

st_status st_spill_move(const st_spill *spill, bool out, char *memory, int64_t offset,
                        int64_t bytes, st_error *error) {
    if (!move_all(spill->file, out, memory, offset, bytes) ||
        (out && !spill->direct && fdatasync(spill->file) != 0))
        return ST_FAIL(error, ST_FAILED,
                       "cannot %s the spill file in %s: %s; choose another folder with --swap-dir",
                       out ? "write" : "read", spill->folder, strerror(errno));
    if (!spill->direct)
        posix_fadvise(spill->file, offset, bytes, POSIX_FADV_DONTNEED);
    return ST_OK;
}
