/* Looks for each shard where the HDF5 library would. */
#include "suite/data/shards.h"

#include "core/base/map.h"
#include "suite/data/chunks.h"
#include "suite/data/links.h"
#include "suite/data/opening.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_NESTING = 8, OTHER_DESCRIPTORS = 128 };

typedef struct {
    st_pool *pool;
    st_texts *files;
    st_map listed; /* the same files */
    st_map sound;  /* virtual datasets that have been checked, by file and name */
    int depth;
} search;

typedef struct {
    char text[PATH_MAX];
} path_text;

static st_status check_dataset(search *self, hid_t dataset, st_error *error);

static st_status note_file(search *self, const char *path, st_error *error) {
    if (st_map_get(&self->listed, path))
        return ST_OK;
    const char *copy = st_pool_format(self->pool, "%s", path);
    return copy && ST_PUSH(self->pool, self->files, copy) &&
                   st_map_put(self->pool, &self->listed, copy, self)
               ? ST_OK
               : ST_OUT_OF_MEMORY(error);
}

static path_text file_of(hid_t object) {
    path_text path = {""};
    H5Fget_name(object, path.text, sizeof path.text);
    return path;
}

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static bool try_folder(const char *folder, int length, const char *name, path_text *path) {
    int written = snprintf(path->text, sizeof path->text, "%.*s%s%s", length, folder,
                           length > 0 && folder[length - 1] != '/' ? "/" : "", name);
    return written < PATH_MAX && access(path->text, R_OK) == 0;
}

/* In HDF5's order: an absolute name as it is, and else its last part; under each folder of
 * HDF5_VDS_PREFIX; beside the file; in the working folder; and beside what the file links to. */
static bool find_source(hid_t dataset, const char *name, path_text *path) {
    if (*name == '/' && try_folder("", 0, name, path))
        return true;
    name += *name == '/' ? folder_length(name) : 0;
    for (const char *at = getenv("HDF5_VDS_PREFIX"); at && *at; at += *at == ':') {
        int length = (int)strcspn(at, ":");
        if (try_folder(at, length, name, path))
            return true;
        at += length;
    }
    path_text prefix = {""}, own = file_of(dataset), real;
    hid_t access_list = H5Dget_access_plist(dataset);
    H5Pget_virtual_prefix(access_list, prefix.text, sizeof prefix.text); /* with ${ORIGIN} put in */
    H5Pclose(access_list);
    return (*prefix.text && try_folder(prefix.text, (int)strlen(prefix.text), name, path)) ||
           try_folder(own.text, folder_length(own.text), name, path) ||
           try_folder("", 0, name, path) ||
           (realpath(own.text, real.text) &&
            try_folder(real.text, folder_length(real.text), name, path));
}

/* In a source's names, "%b" stands for the number of a block, and "%%" for "%". */
static path_text fill_in(const char *pattern, int64_t block) {
    path_text name = {""};
    size_t length = 0;
    for (; *pattern && length + 24 < sizeof name.text; pattern++) {
        if (*pattern == '%' && pattern[1] && *++pattern == 'b')
            length += (size_t)sprintf(name.text + length, "%" PRId64, block);
        else
            name.text[length++] = *pattern;
    }
    return name;
}

/* One of a virtual dataset's mappings, from a selection of a source to a selection of its own. */
typedef struct {
    path_text file, name;
    hid_t from, to;
} mapping;

static st_status check_extent(hid_t source, const mapping *map, hssize_t wanted, st_error *error) {
    hsize_t sizes[H5S_MAX_RANK], first[H5S_MAX_RANK], last[H5S_MAX_RANK];
    hid_t space = H5Dget_space(source);
    int rank = H5Sget_simple_extent_dims(space, sizes, NULL);
    hssize_t held = H5Sget_simple_extent_npoints(space);
    H5Sclose(space);
    bool enough = held >= wanted;
    if (H5Sget_select_type(map->from) == H5S_SEL_ALL) {
        enough = held == wanted;
    } else if (H5Sget_select_npoints(map->from) > 0 &&
               H5Sget_select_bounds(map->from, first, last) >= 0) {
        enough = rank == H5Sget_simple_extent_ndims(map->from);
        for (int axis = 0; enough && axis < rank; axis++)
            enough = last[axis] < sizes[axis];
    }
    if (enough)
        return ST_OK;
    return ST_FAIL(error, ST_BAD_INPUT,
                   "its shape is not the one for which the virtual dataset was made; make that "
                   "anew");
}

static st_status check_in_shard(search *self, hid_t shard, const char *name, const mapping *map,
                                hssize_t wanted, st_error *error) {
    ST_TRY(st_follow_links(shard, name, self->pool, self->files, error));
    hid_t source = H5Dopen2(shard, name, H5P_DEFAULT);
    if (source < 0)
        return ST_FAIL(error, ST_BAD_INPUT, "%s is not a dataset", name);
    st_status status = check_extent(source, map, wanted, error);
    if (status == ST_OK)
        status = note_file(self, file_of(shard).text, error);
    if (status == ST_OK)
        status = check_dataset(self, source, error);
    H5Dclose(source);
    return status;
}

static st_status check_source(search *self, hid_t dataset, const mapping *map, int64_t block,
                              hssize_t wanted, st_error *error) {
    path_text file = fill_in(map->file.text, block), name = fill_in(map->name.text, block), path;
    bool is_own = strcmp(file.text, ".") == 0;
    if (!is_own && !find_source(dataset, file.text, &path))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "its shard %s is missing or unreadable; put it beside this file, or its "
                       "folder into HDF5_VDS_PREFIX",
                       file.text);
    hid_t shard;
    st_status status = st_open_hdf5(is_own ? file_of(dataset).text : path.text, &shard, error);
    if (status == ST_OK) {
        status = check_in_shard(self, shard, name.text, map, wanted, error);
        H5Fclose(shard);
    }
    if (status != ST_OK)
        st_error_locate(error, "shard %s", is_own ? name.text : path.text);
    return status;
}

/* Cuts a selection that goes on without end to what the dataset now holds. Returns how many blocks
 * that leaves along the endless axis, or 1 for any other selection. */
static int64_t cut_to_extent(hid_t selection, const hsize_t *sizes) {
    hsize_t start[H5S_MAX_RANK], stride[H5S_MAX_RANK], count[H5S_MAX_RANK], block[H5S_MAX_RANK];
    int64_t blocks = 1;
    if (H5Sget_select_type(selection) != H5S_SEL_HYPERSLABS ||
        H5Sis_regular_hyperslab(selection) <= 0 ||
        H5Sget_regular_hyperslab(selection, start, stride, count, block) < 0)
        return blocks;
    for (int axis = 0; axis < H5Sget_simple_extent_ndims(selection); axis++) {
        hsize_t room = sizes[axis] > start[axis] ? sizes[axis] - start[axis] : 0;
        if (block[axis] == H5S_UNLIMITED)
            block[axis] = room;
        if (count[axis] == H5S_UNLIMITED)
            blocks = (int64_t)(count[axis] = (room + stride[axis] - 1) / stride[axis]);
    }
    H5Sselect_hyperslab(selection, H5S_SELECT_SET, start, stride, count, block);
    return blocks;
}

static st_status check_mapping(search *self, hid_t dataset, const mapping *map,
                               const hsize_t *sizes, st_error *error) {
    int64_t blocks = cut_to_extent(map->to, sizes);
    hssize_t wanted = H5Sget_select_npoints(map->to);
    if (!strstr(map->file.text, "%b") && !strstr(map->name.text, "%b"))
        return check_source(self, dataset, map, 0, wanted, error);
    for (int64_t block = 0; block < blocks; block++)
        ST_TRY(check_source(self, dataset, map, block, wanted / blocks, error));
    return ST_OK;
}

/* A gap along a later axis is padding, which the fill value is there for. A sample that no shard
 * reaches at all is a fault. */
static void strike_out_samples(hid_t unreached, hid_t selection) {
    hsize_t start[H5S_MAX_RANK], stride[H5S_MAX_RANK], count[H5S_MAX_RANK], block[H5S_MAX_RANK];
    if (H5Sget_select_npoints(unreached) <= 0 || H5Sget_select_npoints(selection) <= 0)
        return;
    if (H5Sget_select_type(selection) == H5S_SEL_ALL)
        H5Sselect_none(unreached);
    else if (H5Sis_regular_hyperslab(selection) > 0 &&
             H5Sget_regular_hyperslab(selection, start, stride, count, block) >= 0)
        H5Sselect_hyperslab(unreached, H5S_SELECT_NOTB, start, stride, count, block);
    else if (H5Sget_select_bounds(selection, start, block) >= 0)
        H5Sselect_hyperslab(unreached, H5S_SELECT_NOTB, start, NULL, &(hsize_t){1},
                            &(hsize_t){*block - *start + 1});
}

static st_status check_virtual(search *self, hid_t dataset, hid_t creation, st_error *error) {
    hsize_t sizes[H5S_MAX_RANK] = {1}, first = 0, last = 0;
    hid_t space = H5Dget_space(dataset);
    H5Sget_simple_extent_dims(space, sizes, NULL);
    H5Sclose(space);
    hid_t unreached = H5Screate_simple(1, sizes, NULL);
    H5Sselect_hyperslab(unreached, H5S_SELECT_SET, &first, NULL, &(hsize_t){1}, sizes);
    size_t count = 0;
    H5Pget_virtual_count(creation, &count);
    st_status status = ST_OK;
    for (size_t i = 0; i < count && status == ST_OK; i++) {
        mapping map = {.from = H5Pget_virtual_srcspace(creation, i),
                       .to = H5Pget_virtual_vspace(creation, i)};
        H5Pget_virtual_filename(creation, i, map.file.text, sizeof map.file.text);
        H5Pget_virtual_dsetname(creation, i, map.name.text, sizeof map.name.text);
        status = check_mapping(self, dataset, &map, sizes, error);
        strike_out_samples(unreached, map.to);
        H5Sclose(map.to);
        H5Sclose(map.from);
    }
    if (status == ST_OK && H5Sget_select_npoints(unreached) > 0 &&
        H5Sget_select_bounds(unreached, &first, &last) >= 0)
        status = ST_FAIL(error, ST_BAD_INPUT,
                         "no shard holds sample %llu of this virtual dataset; add the one that is "
                         "missing, or make the dataset shorter",
                         (unsigned long long)first);
    H5Sclose(unreached);
    return status;
}

/* Raw files, in which a contiguous dataset's bytes follow one another. */
static st_status check_external(search *self, hid_t dataset, hid_t creation, st_error *error) {
    path_text prefix = {""}, name = {""}, path;
    hid_t access_list = H5Dget_access_plist(dataset);
    H5Pget_efile_prefix(access_list, prefix.text, sizeof prefix.text);
    H5Pclose(access_list);
    hsize_t left = H5Dget_storage_size(dataset), size = 0;
    for (int i = 0; i < H5Pget_external_count(creation) && left > 0; i++) {
        off_t offset = 0;
        struct stat about;
        H5Pget_external(creation, (unsigned)i, sizeof name.text - 1, name.text, &offset, &size);
        size = size < left ? size : left;
        left -= size;
        int length = *name.text == '/' ? 0 : (int)strlen(prefix.text);
        if (!try_folder(prefix.text, length, name.text, &path) || stat(path.text, &about) != 0)
            return ST_FAIL(error, ST_BAD_INPUT, "cannot read its external file %s: %s", path.text,
                           strerror(errno));
        if ((hsize_t)about.st_size < (hsize_t)offset + size)
            return ST_FAIL(error, ST_BAD_INPUT, "its external file %s is too short", path.text);
        ST_TRY(note_file(self, path.text, error));
    }
    return ST_OK;
}

static st_status check_nested(search *self, hid_t dataset, hid_t creation, st_error *error) {
    path_text name = {""};
    H5Iget_name(dataset, name.text, sizeof name.text);
    const char *key = st_pool_format(self->pool, "%s\n%s", file_of(dataset).text, name.text);
    if (!key)
        return ST_OUT_OF_MEMORY(error);
    if (st_map_get(&self->sound, key))
        return ST_OK;
    if (self->depth == MAX_NESTING)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "virtual datasets refer to themselves, or are nested more than %d deep",
                       MAX_NESTING);
    self->depth++;
    ST_TRY(check_virtual(self, dataset, creation, error));
    self->depth--;
    return st_map_put(self->pool, &self->sound, key, self) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status check_dataset(search *self, hid_t dataset, st_error *error) {
    ST_TRY(note_file(self, file_of(dataset).text, error));
    ST_TRY(st_check_filters(dataset, error));
    hid_t creation = H5Dget_create_plist(dataset);
    st_status status = H5Pget_layout(creation) == H5D_VIRTUAL
                           ? check_nested(self, dataset, creation, error)
                           : check_external(self, dataset, creation, error);
    H5Pclose(creation);
    return status;
}

/* HDF5 keeps a shard open once it has read from it, and takes one that it cannot open for missing.
 */
static st_status allow_open_files(rlim_t files, st_error *error) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || files + OTHER_DESCRIPTORS <= limit.rlim_cur)
        return ST_OK;
    limit.rlim_cur = limit.rlim_max;
    if (files + OTHER_DESCRIPTORS <= limit.rlim_max && setrlimit(RLIMIT_NOFILE, &limit) == 0)
        return ST_OK;
    return ST_FAIL(error, ST_BAD_INPUT,
                   "the data lies in %lld files, and ulimit -n lets too few be open; raise that "
                   "limit to %lld, or join shards",
                   (long long)files, (long long)(files + OTHER_DESCRIPTORS));
}

st_status st_check_shards(hid_t dataset, st_pool *pool, st_texts *files, st_error *error) {
    search self = {pool, files, .depth = 0};
    for (int32_t i = 0; i < files->count; i++)
        if (!st_map_put(pool, &self.listed, files->items[i], &self))
            return ST_OUT_OF_MEMORY(error);
    ST_TRY(check_dataset(&self, dataset, error));
    return files->count > 1 ? allow_open_files((rlim_t)files->count, error) : ST_OK;
}
