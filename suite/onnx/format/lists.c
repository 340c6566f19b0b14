/* Walks a list of a TensorProto: once to set its bookmarks, and from one of them for each read. */
#include "suite/onnx/format/lists.h"

enum { ELEMENTS_PER_BOOKMARK = 4096 };

static st_wire_type wire_type(st_onnx_list_field field) {
    return field == ST_ONNX_FLOAT_DATA    ? ST_WIRE_FIXED32
           : field == ST_ONNX_DOUBLE_DATA ? ST_WIRE_FIXED64
                                          : ST_WIRE_VARINT;
}

static bool is_at_end(const st_onnx_bookmark *at) {
    return at->packed.bytes == 0 && at->fields.bytes == 0;
}

/* Moves past one element, if that is what comes next, or else past one field's header. */
static bool step(const st_wire *in, st_onnx_list_field field, st_onnx_bookmark *at,
                 uint64_t *bits) {
    st_wire_tag tag = {field, wire_type(field)};
    st_wire_value value;
    if (at->packed.bytes > 0 ? !st_wire_take_value(in, &at->packed, tag.type, &value)
                             : !st_wire_take_field(in, &at->fields, &tag, &value))
        return false;
    if (tag.number == field && tag.type == ST_WIRE_BYTES) {
        at->packed = value.span;
    } else if (tag.number == field && tag.type == wire_type(field)) {
        *bits = field == ST_ONNX_INT32_DATA ? (uint64_t)(int32_t)value.bits : value.bits;
        at->index++;
    }
    return true;
}

/* Passes over packed elements of a fixed width unread, but not beyond element `end`. */
static void leap(st_onnx_list_field field, st_onnx_bookmark *at, int64_t end) {
    if (wire_type(field) == ST_WIRE_VARINT)
        return;
    int64_t width = field == ST_ONNX_FLOAT_DATA ? 4 : 8, count = at->packed.bytes / width;
    count = count < end - at->index ? count : end - at->index;
    at->packed.offset += count * width;
    at->packed.bytes -= count * width;
    at->index += count;
}

static bool mark(const st_wire *in, st_onnx_stored_list *list, st_onnx_bookmark at) {
    if (ST_PUSH(in->pool, &list->bookmarks, at))
        return true;
    (void)ST_OUT_OF_MEMORY(in->error);
    return false;
}

bool st_onnx_find_list(const st_wire *in, const st_onnx_spans *tensor, st_onnx_list_field field,
                       st_onnx_stored_list *list) {
    *list = (st_onnx_stored_list){.field = field};
    for (int32_t i = 0; i < tensor->count; i++) {
        st_onnx_bookmark at = {.index = list->count, .fields = tensor->items[i]};
        for (int64_t due = at.index; !is_at_end(&at);) {
            if (at.index >= due) {
                if (!mark(in, list, at))
                    return false;
                due = at.index + ELEMENTS_PER_BOOKMARK;
            }
            uint64_t bits;
            if (!step(in, field, &at, &bits))
                return false;
            if (at.index == 0 && wire_type(field) != ST_WIRE_VARINT)
                list->first_run = at.packed;
            leap(field, &at, INT64_MAX);
        }
        list->count = at.index;
    }
    return true;
}

/* The last one that is not beyond the element. */
static st_onnx_bookmark bookmark_for(const st_onnx_stored_list *list, int64_t index) {
    int32_t low = 0, high = list->bookmarks.count - 1;
    while (low < high) {
        int32_t middle = high - (high - low) / 2;
        if (list->bookmarks.items[middle].index <= index)
            low = middle;
        else
            high = middle - 1;
    }
    return list->bookmarks.items[low];
}

bool st_onnx_read_list(const st_wire *in, const st_onnx_stored_list *list, int64_t first,
                       int64_t count, uint64_t *bits) {
    st_onnx_bookmark at = {0};
    for (int64_t index = first; index < first + count; index++) {
        uint64_t *element = &bits[index - first];
        while (at.index == index && !is_at_end(&at))
            if (!step(in, list->field, &at, element))
                return false;
        if (at.index <= index) /* at the start, and where a piece of the message has ended */
            at = bookmark_for(list, index);
        while (at.index <= index) {
            leap(list->field, &at, index);
            if (!step(in, list->field, &at, element))
                return false;
        }
    }
    return true;
}
