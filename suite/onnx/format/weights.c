/* Finds a stored tensor's bytes, and converts them to the graph's types as they are read. */
#include "suite/onnx/format/weights.h"

#include "suite/onnx/format/lists.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX's tensors are little-endian");

enum { LFS_POINTER_BYTES = 1024 }; /* they are all shorter */
enum { PIECE = 4096 };             /* elements that are converted at a time */

typedef enum { UNSUPPORTED, NATIVE, SIGNED, UNSIGNED, TRUTH, HALF, BRAIN_HALF, DOUBLE } encoding;

typedef struct {
    const char *name;
    encoding encoding;
    int bytes;
    st_dtype dtype;
    st_onnx_list_field list; /* where the elements are, unless they are raw */
} element_type;

/* By TensorProto.DataType. */
static const element_type element_types[] = {
    [1] = {"float", NATIVE, 4, ST_F32, ST_ONNX_FLOAT_DATA},
    [2] = {"uint8", UNSIGNED, 1, ST_I64, ST_ONNX_INT32_DATA},
    [3] = {"int8", SIGNED, 1, ST_I64, ST_ONNX_INT32_DATA},
    [4] = {"uint16", UNSIGNED, 2, ST_I64, ST_ONNX_INT32_DATA},
    [5] = {"int16", SIGNED, 2, ST_I64, ST_ONNX_INT32_DATA},
    [6] = {"int32", SIGNED, 4, ST_I64, ST_ONNX_INT32_DATA},
    [7] = {"int64", NATIVE, 8, ST_I64, ST_ONNX_INT64_DATA},
    [8] = {.name = "string"},
    [9] = {"bool", TRUTH, 1, ST_BOOL, ST_ONNX_INT32_DATA},
    [10] = {"float16", HALF, 2, ST_F32, ST_ONNX_INT32_DATA},
    [11] = {"double", DOUBLE, 8, ST_F32, ST_ONNX_DOUBLE_DATA},
    [12] = {"uint32", UNSIGNED, 4, ST_I64, ST_ONNX_UINT64_DATA},
    [13] = {"uint64", NATIVE, 8, ST_I64, ST_ONNX_UINT64_DATA},
    [14] = {.name = "complex64"},
    [15] = {.name = "complex128"},
    [16] = {"bfloat16", BRAIN_HALF, 2, ST_F32, ST_ONNX_INT32_DATA},
    [17] = {.name = "float8e4m3fn"},
    [18] = {.name = "float8e4m3fnuz"},
    [19] = {.name = "float8e5m2"},
    [20] = {.name = "float8e5m2fnuz"},
    [21] = {.name = "uint4"},
    [22] = {.name = "int4"},
    [23] = {.name = "float4e2m1"},
    [24] = {.name = "float8e8m0"},
    [25] = {.name = "uint2"},
    [26] = {.name = "int2"},
    [27] = {.name = "float6e2m3"},
    [28] = {.name = "float6e3m2"},
};

typedef struct {
    st_source source;
    const element_type *type;
    const char *path;
    int64_t offset; /* of raw elements */
    int64_t end;    /* of the message that has `list`; 0 if the elements are raw */
    st_onnx_stored_list list;
} file_source;

st_status st_onnx_dtype(int64_t type, st_dtype *dtype, st_error *error) {
    if (type < 1 || type >= ST_COUNT(element_types))
        return ST_FAIL(error, ST_BAD_INPUT, "element type %" PRId64 " is not supported", type);
    if (element_types[type].encoding == UNSUPPORTED)
        return ST_FAIL(error, ST_BAD_INPUT, "element type %s is not supported",
                       element_types[type].name);
    *dtype = element_types[type].dtype;
    return ST_OK;
}

st_status st_onnx_shape(const int64_t *sizes, int64_t rank, st_shape *shape, st_error *error) {
    if (rank > ST_MAX_RANK)
        return ST_FAIL(error, ST_BAD_INPUT, "rank %" PRId64 " is above the limit of %d", rank,
                       ST_MAX_RANK);
    st_shape made = {.rank = (int)rank};
    for (int axis = 0; axis < rank; axis++)
        made.sizes[axis] = sizes[axis];
    if (!st_shape_is_valid(&made))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "shape %s is negative or overflows the limit of 2^40 elements",
                       st_format_shape(&made).text);
    *shape = made;
    return ST_OK;
}

static float from_half(uint64_t bits) {
    int exponent = (int)(bits >> 10) & 31, fraction = (int)bits & 1023;
    float magnitude = exponent == 0    ? ldexpf((float)fraction, -24)
                      : exponent == 31 ? (fraction ? NAN : INFINITY)
                                       : ldexpf((float)(fraction + 1024), exponent - 25);
    return bits & 0x8000 ? -magnitude : magnitude;
}

/* Stores the element whose encoding is in the low bytes of `bits`. */
static void store(const element_type *type, uint64_t bits, void *elements, int64_t index) {
    int spare_bits = 64 - 8 * type->bytes;
    double wide;
    switch (type->encoding) {
    case SIGNED:
        ((int64_t *)elements)[index] = (int64_t)(bits << spare_bits) >> spare_bits;
        break;
    case TRUTH:
        ((uint8_t *)elements)[index] = bits != 0;
        break;
    case HALF:
        ((float *)elements)[index] = from_half(bits);
        break;
    case BRAIN_HALF:
        memcpy((float *)elements + index, &(uint32_t){(uint32_t)bits << 16}, sizeof(float));
        break;
    case DOUBLE:
        memcpy(&wide, &bits, sizeof wide);
        ((float *)elements)[index] = (float)wide;
        break;
    case UNSIGNED:
        ((int64_t *)elements)[index] = (int64_t)(bits << spare_bits >> spare_bits);
        break;
    default:
        memcpy((char *)elements + index * type->bytes, &bits, type->bytes);
    }
}

static bool read_converted(int descriptor, const element_type *type, int64_t offset, int64_t count,
                           void *elements) {
    if (type->encoding == NATIVE)
        return st_onnx_read_at(descriptor, (st_onnx_span){offset, count * type->bytes}, elements);
    unsigned char piece[PIECE * sizeof(uint64_t)];
    for (int64_t first = 0; first < count; first += PIECE) {
        int64_t length = count - first < PIECE ? count - first : PIECE;
        st_onnx_span span = {offset + first * type->bytes, length * type->bytes};
        if (!st_onnx_read_at(descriptor, span, piece))
            return false;
        for (int64_t i = 0; i < length; i++) {
            uint64_t bits = 0;
            memcpy(&bits, piece + i * type->bytes, type->bytes);
            store(type, bits, elements, first + i);
        }
    }
    return true;
}

static bool read_listed(int descriptor, const file_source *from, int64_t first, int64_t count,
                        void *elements) {
    st_error ignored;
    st_onnx_file file = {.descriptor = descriptor, .whole = {0, from->end}};
    uint64_t piece[PIECE];
    for (int64_t done = 0; done < count; done += PIECE) {
        int64_t length = count - done < PIECE ? count - done : PIECE;
        if (!st_onnx_read_list(&(st_wire){NULL, &file, &ignored}, &from->list, first + done, length,
                               piece))
            return false;
        for (int64_t i = 0; i < length; i++)
            store(from->type, piece[i], elements, done + i);
    }
    return true;
}

/* Opens the file anew each time, since a graph owns nothing but memory. */
static st_status read_from_file(const st_source *source, int64_t first, int64_t count,
                                void *elements, st_error *error) {
    const file_source *from = (const file_source *)source;
    int descriptor = open(from->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return ST_FAIL(error, ST_BAD_INPUT, "%s: cannot read weights: %s", from->path,
                       strerror(errno));
    int64_t offset = from->offset + first * from->type->bytes;
    bool complete = from->end > 0 ? read_listed(descriptor, from, first, count, elements)
                                  : read_converted(descriptor, from->type, offset, count, elements);
    close(descriptor);
    if (!complete)
        return ST_FAIL(error, ST_BAD_INPUT, "%s: cannot read weights; has the file changed?",
                       from->path);
    return ST_OK;
}

static st_status read_absent(const st_source *source, int64_t first, int64_t count, void *elements,
                             st_error *error) {
    (void)first, (void)count, (void)elements;
    return ST_FAIL(error, ST_BAD_INPUT,
                   "external data \"%s\" is missing; it must be beside the model",
                   ((const file_source *)source)->path);
}

st_status st_onnx_check_present(const st_graph *graph, st_error *error) {
    for (int32_t id = 0; id < graph->tensors.count; id++) {
        const st_source *source = graph->tensors.items[id]->source;
        if (source && source->read == read_absent)
            return read_absent(source, 0, 0, NULL, error);
    }
    return ST_OK;
}

static bool parse_count(const char *text, int64_t *count) {
    if (!text)
        return true;
    char *end;
    errno = 0;
    *count = strtoll(text, &end, 10);
    return errno == 0 && end != text && *end == '\0' && *count >= 0;
}

static bool climbs_out(const char *location) {
    size_t length = strlen(location);
    return location[0] == '/' || strcmp(location, "..") == 0 || strncmp(location, "../", 3) == 0 ||
           strstr(location, "/../") || (length >= 3 && strcmp(location + length - 3, "/..") == 0);
}

static bool lies_in(const char *path, const char *folder) {
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

/* Links may lead to the model's folder, or to the one where the model really is if it is a link
 * itself: download caches link both files into one store. */
static bool resolves_beside(const char *path, const char *folder, const char *model_path) {
    char target[PATH_MAX], home[PATH_MAX], model[PATH_MAX];
    if (!realpath(path, target) || !realpath(folder, home) || !realpath(model_path, model))
        return false;
    *strrchr(model, '/') = '\0';
    return lies_in(target, home) || (model[0] && lies_in(target, model));
}

/* Points `source`, which is at the model's file, to the external one. `length` may be changed. */
static st_status find_external(st_pool *pool, const st_onnx_tensor *stored, int64_t *length,
                               file_source *source, st_error *error) {
    const char *location = stored->location, *model_path = source->path;
    source->offset = 0;
    if (!location || !parse_count(stored->offset, &source->offset) ||
        !parse_count(stored->length, length))
        return ST_FAIL(error, ST_BAD_INPUT, "its external data has no valid location and size");
    const char *folder = st_pool_text(pool, model_path, strrchr(model_path, '/') + 1 - model_path);
    source->path = folder ? st_pool_format(pool, "%s%s", folder, location) : NULL;
    if (!source->path)
        return ST_OUT_OF_MEMORY(error);
    struct stat facts;
    bool outside = climbs_out(location);
    if (!outside && stat(source->path, &facts) != 0 && errno == ENOENT) {
        source->source.read = read_absent; /* a model can be planned without it */
        source->path = st_pool_format(pool, "%s", location);
        return source->path ? ST_OK : ST_OUT_OF_MEMORY(error);
    }
    if (!outside && (stat(source->path, &facts) != 0 || access(source->path, R_OK) != 0))
        return ST_FAIL(error, ST_BAD_INPUT, "cannot read external data \"%s\": %s", location,
                       strerror(errno));
    if (!outside && !S_ISREG(facts.st_mode))
        return ST_FAIL(error, ST_BAD_INPUT, "external data \"%s\" is not a file", location);
    if (outside || !resolves_beside(source->path, folder, model_path))
        return ST_FAIL(error, ST_BAD_INPUT, "external data \"%s\" is outside the model's folder",
                       location);
    if (facts.st_size < LFS_POINTER_BYTES && st_onnx_is_lfs_pointer(source->path))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "external data \"%s\" is a Git LFS pointer; fetch it with git lfs pull",
                       location);
    if (*length > facts.st_size - source->offset)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "external data \"%s\" is too short: it has %" PRId64
                       " bytes, and the tensor takes %" PRId64 " from byte %" PRId64,
                       location, (int64_t)facts.st_size, *length, source->offset);
    return ST_OK;
}

st_status st_onnx_attach(st_graph *graph, st_tensor *leaf, const st_source *source,
                         st_error *error) {
    ST_TRY(st_graph_status(graph, error));
    if (leaf->role != ST_ROLE_CONSTANT || st_elements(leaf) > ST_ONNX_SMALL_ELEMENTS ||
        source->read == read_absent) {
        leaf->source = source;
        return ST_OK;
    }
    void *value = st_pool_alloc(&graph->pool, st_elements(leaf), st_dtype_bytes(leaf->dtype));
    if (!value)
        return ST_OUT_OF_MEMORY(error);
    leaf->value = value;
    return source->read(source, 0, st_elements(leaf), value, error);
}

static st_status find_listed(st_pool *pool, const st_onnx_tensor *stored, const st_tensor *leaf,
                             file_source *source, st_error *error) {
    const st_onnx_span *last = &stored->pieces.items[stored->pieces.count - 1];
    source->end = last->offset + last->bytes;
    st_onnx_file file = {.descriptor = open(source->path, O_RDONLY | O_CLOEXEC),
                         .whole = {0, source->end}};
    if (file.descriptor < 0)
        return ST_FAIL(error, ST_BAD_INPUT, "cannot read its data: %s", strerror(errno));
    bool found = st_onnx_find_list(&(st_wire){pool, &file, error}, &stored->pieces,
                                   source->type->list, &source->list);
    st_onnx_file_close(&file);
    if (!found)
        return error->status;
    if (source->list.count != st_elements(leaf))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "its data has %" PRId64 " elements, but %s %s takes %" PRId64,
                       source->list.count, source->type->name, st_format_shape(&leaf->shape).text,
                       st_elements(leaf));
    if (source->list.first_run.bytes == source->list.count * source->type->bytes) {
        source->offset = source->list.first_run.offset; /* one run is laid out as raw data is */
        source->end = 0;
    }
    return ST_OK;
}

static st_status find_raw(st_pool *pool, const st_onnx_tensor *stored, const st_tensor *leaf,
                          file_source *source, st_error *error) {
    int64_t needed = st_elements(leaf) * source->type->bytes;
    int64_t length = stored->external ? needed : stored->raw.bytes;
    source->offset = stored->raw.offset;
    if (stored->external)
        ST_TRY(find_external(pool, stored, &length, source, error));
    if (length != needed)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "its data has %" PRId64 " bytes, but %s %s takes %" PRId64, length,
                       source->type->name, st_format_shape(&leaf->shape).text, needed);
    return ST_OK;
}

st_status st_onnx_leaf(st_graph *graph, const char *model_path, const st_onnx_tensor *stored,
                       st_role role, const char *name, st_tensor **leaf, st_error *error) {
    st_dtype dtype;
    st_shape shape;
    ST_TRY(st_onnx_dtype(stored->type, &dtype, error));
    ST_TRY(st_onnx_shape(stored->dims.items, stored->dims.count, &shape, error));
    bool trainable = dtype == ST_F32 && st_shape_elements(&shape) > 0;
    *leaf = st_graph_leaf(graph, trainable ? role : ST_ROLE_CONSTANT, dtype, shape, name);
    ST_TRY(st_graph_status(graph, error));
    file_source *source = ST_NEW(&graph->pool, file_source, 1);
    if (!source)
        return ST_OUT_OF_MEMORY(error);
    *source = (file_source){{read_from_file}, &element_types[stored->type], .path = model_path};
    bool is_listed = !stored->external && !stored->is_raw;
    ST_TRY((is_listed ? find_listed : find_raw)(&graph->pool, stored, *leaf, source, error));
    return st_onnx_attach(graph, *leaf, &source->source, error);
}
