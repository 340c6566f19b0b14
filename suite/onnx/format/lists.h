/* A tensor's elements where the file has them as a list of numbers, such as float_data, rather than
 * as raw bytes. The list may be packed or not, and in any number of runs among other fields. It
 * stays in the file; a bookmark every few thousand elements lets a read start anywhere. */
#pragma once

#include "suite/onnx/format/wire.h"

/* The lists, by their numbers in TensorProto. */
typedef enum {
    ST_ONNX_FLOAT_DATA = 4,
    ST_ONNX_INT32_DATA = 5,
    ST_ONNX_INT64_DATA = 7,
    ST_ONNX_DOUBLE_DATA = 10,
    ST_ONNX_UINT64_DATA = 11,
} st_onnx_list_field;

typedef struct {
    int64_t index;       /* of the element that comes next */
    st_onnx_span packed; /* what is left of the run that is being read */
    st_onnx_span fields; /* what is left of the message after that */
} st_onnx_bookmark;

typedef struct {
    st_onnx_list_field field;
    int64_t count;
    st_onnx_span first_run; /* of floats or doubles, if the list starts with a packed one */
    ST_LIST(st_onnx_bookmark) bookmarks; /* in the order of their elements */
} st_onnx_stored_list;

/* Counts the elements in a TensorProto and sets the bookmarks, in `in->pool`. Packed floats and
 * doubles are not read for that. */
bool st_onnx_find_list(const st_wire *in, const st_onnx_spans *tensor, st_onnx_list_field field,
                       st_onnx_stored_list *list);

/* Reads the bits of elements [first, first + count), which must exist. */
bool st_onnx_read_list(const st_wire *in, const st_onnx_stored_list *list, int64_t first,
                       int64_t count, uint64_t *bits);
