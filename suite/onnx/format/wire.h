/* Protocol Buffers' wire format, read from the file piece by piece so that weights are skipped
 * unread. A message is decoded by a table of the fields that are wanted.
 *
 * No library fits. protobuf-c wants a whole message in memory, and copies the weights out of it.
 * nanopb can stream, but it skips a field by reading it, and fails on a group among the unknown
 * fields. */
#pragma once

#include "suite/onnx/format/file.h"

typedef struct {
    st_pool *pool;
    st_onnx_file *file;
    st_error *error; /* set by whatever returns false */
} st_wire;

typedef enum {
    ST_WIRE_VARINT = 0,
    ST_WIRE_FIXED64 = 1,
    ST_WIRE_BYTES = 2, /* also a text, a message or a packed list */
    ST_WIRE_GROUP = 3, /* only ever skipped, since ONNX has none */
    ST_WIRE_GROUP_END = 4,
    ST_WIRE_FIXED32 = 5,
} st_wire_type;

typedef struct {
    st_onnx_span span; /* of ST_WIRE_BYTES */
    uint64_t bits;     /* of a scalar */
} st_wire_value;

typedef struct {
    uint32_t number;
    st_wire_type type;
} st_wire_tag;

/* `read` is called each time the field occurs, in the file's order. So a scalar or text that is
 * simply stored keeps its last value, and a message that is decoded into the same target is merged,
 * as protobuf has it. A list of scalars may be packed, unpacked or both. */
typedef struct {
    uint32_t number; /* 0 ends a table */
    st_wire_type type;
    bool (*read)(const st_wire *in, st_wire_value value, void *target);
    void *target;
    bool is_list;
} st_wire_field;

/* Skips fields that are not in the table, and those that come with another wire type. */
bool st_wire_decode(const st_wire *in, st_onnx_span message, const st_wire_field *fields);

/* These remove from the front of `rest` a field of a message, or an element of a packed list. */
bool st_wire_take_field(const st_wire *in, st_onnx_span *rest, st_wire_tag *tag,
                        st_wire_value *value);
bool st_wire_take_value(const st_wire *in, st_onnx_span *rest, st_wire_type type,
                        st_wire_value *value);

/* Says that the encoding is damaged, and returns false. */
bool st_wire_damaged(const st_wire *in, int64_t offset, const char *cause);
