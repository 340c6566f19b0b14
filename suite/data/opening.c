/* HDF5 does not say why it cannot open a file, so the usual causes are looked for first. */
#include "suite/data/opening.h"

#include "suite/data/chunks.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static st_status check_readable(const char *path, st_error *error) {
    struct stat about;
    if (stat(path, &about) != 0 || access(path, R_OK) != 0)
        return ST_FAIL(error, ST_BAD_INPUT, "%s", strerror(errno));
    if (!S_ISREG(about.st_mode))
        return ST_FAIL(error, ST_BAD_INPUT, "this is not a regular file");
    if (about.st_size == 0)
        return ST_FAIL(error, ST_BAD_INPUT, "the file is empty");
    return ST_OK;
}

st_status st_open_hdf5(const char *path, hid_t *file, st_error *error) {
    ST_TRY(check_readable(path, error));
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    st_register_lzf();
    hid_t access_list = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_file_locking(access_list, false, true); /* it fails on many cluster file systems */
    *file = H5Fopen(path, H5F_ACC_RDONLY, access_list);
    H5Pclose(access_list);
    /* HDF5 opens a file behind an external link with its own choice of locking, and while it is
     * open refuses any other. */
    if (*file < 0)
        *file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    if (*file < 0)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "this is not an HDF5 file, or it is truncated or damaged");
    return ST_OK;
}
