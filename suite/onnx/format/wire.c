/* Varints, tags and lengths. Each `take` removes what it reads from the front of `rest`. */
#include "suite/onnx/format/wire.h"

enum { TYPE_BITS = 3, MAX_VARINT_BYTES = 10, MAX_GROUP_DEPTH = 100 /* as in protobuf */ };

bool st_wire_damaged(const st_wire *in, int64_t offset, const char *cause) {
    st_error_set(in->error, ST_BAD_INPUT,
                 "not an ONNX model, or one that is truncated or damaged (near byte %lld: %s)",
                 (long long)offset, cause);
    return false;
}

static bool take_span(const st_wire *in, st_onnx_span *rest, uint64_t bytes, st_onnx_span *span) {
    if (bytes > (uint64_t)rest->bytes)
        return st_wire_damaged(in, rest->offset, "a field runs past the end of its message");
    *span = (st_onnx_span){rest->offset, (int64_t)bytes};
    rest->offset += span->bytes;
    rest->bytes -= span->bytes;
    return true;
}

static bool take_fixed(const st_wire *in, st_onnx_span *rest, int bytes, uint64_t *bits) {
    uint8_t raw[sizeof *bits];
    st_onnx_span span = {0};
    if (!take_span(in, rest, (uint64_t)bytes, &span))
        return false;
    if (!st_onnx_file_read(in->file, span, raw))
        return st_wire_damaged(in, span.offset, "the file cannot be read there");
    *bits = 0;
    for (int i = 0; i < bytes; i++)
        *bits |= (uint64_t)raw[i] << 8 * i;
    return true;
}

/* A number may be padded to ten bytes, and whatever lies beyond 64 bits is dropped. */
static bool take_varint(const st_wire *in, st_onnx_span *rest, uint64_t *bits) {
    *bits = 0;
    for (int i = 0; i < MAX_VARINT_BYTES; i++) {
        uint64_t byte = 0;
        if (!take_fixed(in, rest, 1, &byte))
            return false;
        *bits |= (byte & 0x7f) << 7 * i;
        if (byte < 0x80)
            return true;
    }
    return st_wire_damaged(in, rest->offset, "a number has more than ten bytes");
}

bool st_wire_take_value(const st_wire *in, st_onnx_span *rest, st_wire_type type,
                        st_wire_value *value) {
    uint64_t length = 0;
    *value = (st_wire_value){0};
    switch (type) {
    case ST_WIRE_VARINT:
        return take_varint(in, rest, &value->bits);
    case ST_WIRE_FIXED64:
        return take_fixed(in, rest, 8, &value->bits);
    case ST_WIRE_FIXED32:
        return take_fixed(in, rest, 4, &value->bits);
    case ST_WIRE_BYTES:
        return take_varint(in, rest, &length) && take_span(in, rest, length, &value->span);
    case ST_WIRE_GROUP_END:
        return st_wire_damaged(in, rest->offset, "a group ends that has not begun");
    default:
        return st_wire_damaged(in, rest->offset, "unknown wire type");
    }
}

static bool take_tag(const st_wire *in, st_onnx_span *rest, st_wire_tag *tag) {
    uint64_t bits = 0;
    if (!take_varint(in, rest, &bits))
        return false;
    *tag = (st_wire_tag){(uint32_t)(bits >> TYPE_BITS), bits & ((1 << TYPE_BITS) - 1)};
    return (tag->number > 0 && bits <= UINT32_MAX) ||
           st_wire_damaged(in, rest->offset, "a field's number is out of range");
}

/* A group has no length: it lasts until an end tag with its number. */
static bool skip_group(const st_wire *in, st_onnx_span *rest, uint32_t number) {
    uint32_t open[MAX_GROUP_DEPTH] = {number};
    for (int depth = 1; depth > 0;) {
        st_wire_tag tag;
        st_wire_value value;
        if (!take_tag(in, rest, &tag))
            return false;
        if (tag.type == ST_WIRE_GROUP && depth == MAX_GROUP_DEPTH)
            return st_wire_damaged(in, rest->offset, "groups nest deeper than the limit of 100");
        if (tag.type == ST_WIRE_GROUP)
            open[depth++] = tag.number;
        else if (tag.type == ST_WIRE_GROUP_END && tag.number == open[depth - 1])
            depth--;
        else if (!st_wire_take_value(in, rest, tag.type, &value))
            return false;
    }
    return true;
}

bool st_wire_take_field(const st_wire *in, st_onnx_span *rest, st_wire_tag *tag,
                        st_wire_value *value) {
    *value = (st_wire_value){0};
    if (!take_tag(in, rest, tag))
        return false;
    return tag->type == ST_WIRE_GROUP ? skip_group(in, rest, tag->number)
                                      : st_wire_take_value(in, rest, tag->type, value);
}

static bool read_packed(const st_wire *in, st_onnx_span rest, const st_wire_field *field) {
    while (rest.bytes > 0) {
        st_wire_value value;
        if (!st_wire_take_value(in, &rest, field->type, &value) ||
            !field->read(in, value, field->target))
            return false;
    }
    return true;
}

static bool decode_field(const st_wire *in, st_onnx_span *rest, const st_wire_field *field) {
    st_wire_tag tag;
    st_wire_value value;
    if (!st_wire_take_field(in, rest, &tag, &value))
        return false;
    while (field->number != 0 && field->number != tag.number)
        field++;
    if (field->number == 0)
        return true;
    if (tag.type == field->type)
        return field->read(in, value, field->target);
    if (tag.type == ST_WIRE_BYTES && field->is_list)
        return read_packed(in, value.span, field);
    return true;
}

bool st_wire_decode(const st_wire *in, st_onnx_span message, const st_wire_field *fields) {
    while (message.bytes > 0)
        if (!decode_field(in, &message, fields))
            return false;
    return true;
}
