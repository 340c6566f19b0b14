/* Reads weights and datasets a piece at a time, and hashes the pieces. */
#include "suite/digest.h"

#include "core/base/hash.h"
#include "suite/data/data.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIECE = 1 << 18, WHOLE = 1 << 28, STRETCHES = 256 }; /* the first two in elements */

typedef struct {
    const st_digest_options *options;
    void *piece;
    uint64_t hash;
} hasher;

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* Pieces follow one another up to `head`. After it they are spread out, and the last is at the end.
 */
static int64_t next_piece(int64_t first, int64_t head, int64_t total) {
    int64_t gap = (total - head) / STRETCHES;
    if (first + PIECE < head || gap <= PIECE || first + 2 * (int64_t)PIECE >= total)
        return first + PIECE;
    return least(first + gap, total - PIECE);
}

static void take_piece(hasher *self, st_dtype dtype, int64_t count) {
    self->hash = st_hash(self->hash, self->piece, (size_t)(count * st_dtype_bytes(dtype)));
    self->options->progress(self->options->context, 0);
}

/* The sum does not depend on the order in which a version imports the leaves. */
static st_status hash_weights(hasher *self, const st_graph *graph, uint64_t *sum, st_error *error) {
    for (int32_t id = 0; id < graph->tensors.count; id++) {
        const st_tensor *leaf = graph->tensors.items[id];
        if (!leaf->value && !leaf->source)
            continue;
        self->hash = st_hash_text(0, leaf->name);
        for (int64_t first = 0; first < st_elements(leaf); first += PIECE) {
            int64_t count = least(PIECE, st_elements(leaf) - first);
            ST_TRY(st_tensor_read(leaf, first, count, self->piece, error));
            take_piece(self, leaf->dtype, count);
        }
        *sum += self->hash;
    }
    return ST_OK;
}

static st_status hash_dataset(hasher *self, const st_feed *feed, const st_dataset *dataset,
                              st_error *error) {
    int64_t total = st_shape_elements(&dataset->shape), head = WHOLE;
    __int128 in_batches = (__int128)self->options->batches * st_shape_elements(&feed->type.shape);
    head = in_batches >= total ? total : in_batches > head ? (int64_t)in_batches : head;
    self->hash = st_hash_integer(self->hash, total);
    for (int64_t first = 0; first < total; first = next_piece(first, head, total)) {
        int64_t count = least(PIECE, total - first);
        ST_TRY(st_dataset_read(dataset, feed->type.dtype, first, count, self->piece, error));
        take_piece(self, feed->type.dtype, count);
    }
    return ST_OK;
}

static st_status hash_data(hasher *self, const st_data *data, uint64_t *digest, st_error *error) {
    self->hash = 0;
    for (int32_t i = 0; i < data->feeds.count; i++) {
        const st_feed *feed = &data->feeds.items[i];
        for (int split = 0; split < ST_SPLIT_COUNT; split++)
            if (feed->datasets[split].path &&
                hash_dataset(self, feed, &feed->datasets[split], error) != ST_OK) {
                st_error_locate(error, "%s", data->path);
                return error->status;
            }
    }
    *digest = self->hash;
    return ST_OK;
}

st_status st_workload_digest(const st_workload *workload, const st_digest_options *options,
                             st_digests *digests, st_error *error) {
    st_pool scratch = {0};
    hasher self = {options, ST_NEW(&scratch, int64_t, PIECE), 0};
    st_status status = self.piece ? ST_OK : ST_OUT_OF_MEMORY(error);
    *digests = (st_digests){0};
    if (status == ST_OK && (!workload->is_built_in || workload->data->weights))
        status = hash_weights(&self, workload->forward, &digests->weights, error);
    if (status == ST_OK)
        status = hash_data(&self, workload->data, &digests->data, error);
    st_pool_release(&scratch);
    return status;
}

uint64_t st_file_digest(const char *path) {
    struct stat about;
    if (stat(path, &about) != 0 || !S_ISREG(about.st_mode))
        return 0;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    char piece[PIECE]; /* on the stack, so that a lack of memory cannot pass for a changed file */
    uint64_t hash = descriptor >= 0 ? st_hash_integer(0, about.st_size) : 0;
    for (int64_t first = 0; hash && first < about.st_size;
         first = next_piece(first, WHOLE * (int64_t)sizeof(float), about.st_size)) {
        ssize_t length = pread(descriptor, piece, PIECE, first);
        hash = length > 0 ? st_hash(hash, piece, (size_t)length) : 0;
    }
    if (descriptor >= 0)
        close(descriptor);
    return hash;
}
