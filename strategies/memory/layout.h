/* Gives every tensor its strides, and inserts a copy wherever a kernel or a reshape cannot take
 * them. After this, memory is a matter of storages: the tensors that are not views. */
#pragma once

#include "core/graph.h"

typedef struct {
    const st_tensor *storage; /* itself, unless it is a view; a storage has no gaps */
    int64_t offset;           /* of element 0 in the storage, in elements */
    int64_t strides[ST_MAX_RANK];
} st_tensor_view;

typedef struct {
    st_graph *graph;
    const st_tensor_view *views; /* by tensor id; they live in the graph's pool */
} st_layouts;

/* The caller destroys `layouts->graph`, which borrows from `graph`. */
st_status st_lay_out(const st_graph *graph, st_layouts *layouts, st_error *error);

static inline const st_tensor *st_storage(const st_layouts *layouts, const st_tensor *tensor) {
    return layouts->views[tensor->id].storage;
}
