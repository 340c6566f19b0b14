/* Turns the tensors that an ONNX file stores, or names in external files, into leaves of a graph.
 * Their values stay in the file until they are read. */
#pragma once

#include "core/graph.h"
#include "suite/onnx/format/model.h"

/* Constants up to this size are held in memory, where lowerings and rewrites can see them. */
enum { ST_ONNX_SMALL_ELEMENTS = 1024 };

/* What a TensorProto.DataType is computed in: float32, int64 or bool. */
st_status st_onnx_dtype(int64_t type, st_dtype *dtype, st_error *error);

st_status st_onnx_shape(const int64_t *sizes, int64_t rank, st_shape *shape, st_error *error);

/* Fails if a leaf of the graph is in an external file that was absent at the import. */
st_status st_onnx_check_present(const st_graph *graph, st_error *error);

/* Checks that the data is all there, unless its file is absent, and adds a leaf that reads it on
 * demand. `model_path` is absolute and lives as long as the graph. A tensor that is not of floats
 * is always a constant. */
st_status st_onnx_leaf(st_graph *graph, const char *model_path, const st_onnx_tensor *stored,
                       st_role role, const char *name, st_tensor **leaf, st_error *error);

/* Gives a leaf its source, or its contents if it is a small constant. */
st_status st_onnx_attach(st_graph *graph, st_tensor *leaf, const st_source *source,
                         st_error *error);
