/* Reads an ONNX model into a graph of the forward pass.
 *
 * Weights stay in their files, which must not change while the graph lives. Only what the
 * chosen output depends on is imported, but the graph may still hold nodes that only decided a
 * shape, and parameters that no gradient reaches: the caller drops the former and demotes the
 * latter. docs/models.md has the operators, the limits, and what counts as a parameter. */
#pragma once

#include "core/graph.h"
#include "suite/untrained.h"

typedef struct {
    const char *path;
    const char *const *dims; /* "NAME=N": the sizes of the inputs' dynamic axes */
    int dim_count;
    const char *output; /* the name of the one to import; NULL for the first */
} st_onnx_options;

/* It lives in the graph's pool. */
typedef struct {
    ST_LIST(const char *) warnings;
    /* How the exporter made another model of the user's, each with the recipe that avoids it. */
    ST_LIST(const char *) changes;
    const char *const *external_files; /* where the model's tensors lie, used or not */
    int32_t external_file_count;
    st_untrained_list untrained; /* only those whose reason does not show in the graph */
} st_onnx_report;

/* A fault of the file or of `dims` is ST_BAD_INPUT, with a message that starts with the path. */
st_status st_onnx_import(const st_onnx_options *options, st_graph **graph, st_onnx_report *report,
                         st_error *error);
