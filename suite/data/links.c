/* Opens the path, and has HDF5 report each link on the way. */
#include "suite/data/links.h"

#include <string.h>

typedef struct {
    st_pool *pool;
    st_texts *files;
    const char *last_file, *last_path; /* where the last link points; NULL if there was none */
    bool out_of_memory;
} trail;

static bool add_file(trail *self, const char *file) {
    for (int32_t i = 0; i < self->files->count; i++)
        if (strcmp(self->files->items[i], file) == 0)
            return true;
    const char *copy = st_pool_format(self->pool, "%s", file);
    return copy && ST_PUSH(self->pool, self->files, copy);
}

static herr_t note_link(const char *from_file, const char *from_group, const char *to_file,
                        const char *to_path,
                        unsigned *flags, /* NOLINT(readability-non-const-parameter): HDF5's type */
                        hid_t access_list, void *context) {
    (void)from_group, (void)flags, (void)access_list;
    trail *self = context;
    self->last_file = st_pool_format(self->pool, "%s", to_file);
    self->last_path = st_pool_format(self->pool, "%s", to_path);
    self->out_of_memory = !self->last_file || !self->last_path || !add_file(self, from_file);
    return self->out_of_memory ? -1 : 0;
}

st_status st_follow_links(hid_t file, const char *path, st_pool *pool, st_texts *files,
                          st_error *error) {
    trail self = {pool, files, .out_of_memory = false};
    hid_t access_list = H5Pcreate(H5P_LINK_ACCESS);
    H5Pset_elink_cb(access_list, note_link, &self);
    bool is_there = H5Oexists_by_name(file, path, access_list) > 0;
    H5Pclose(access_list);
    if (self.out_of_memory)
        return ST_OUT_OF_MEMORY(error);
    if (is_there || !self.last_file)
        return ST_OK;
    return ST_FAIL(error, ST_BAD_INPUT, "%s links to %s in %s, which is missing or lacks it", path,
                   self.last_path, self.last_file);
}
