/* Reads an ONNX model into a graph of the forward pass.
 *
 * Weights stay in their files, which must not change while the graph lives. Only what the
 * chosen output depends on is imported, but the graph may still hold nodes that only decided a
 * shape, and parameters that no gradient reaches: the caller drops the former and demotes the
 * latter. docs/reference/onnx.md has the operators, the limits, and what counts as a parameter. */
#pragma once

#include "core/graph.h"
#include "suite/onnx/format/model.h"
#include "suite/onnx/options.h"
#include "suite/onnx/report.h"

/* A fault of the file or of `dims` is ST_BAD_INPUT, with a message that starts with the path. */
st_status st_onnx_import(const st_onnx_options *options, st_graph **graph, st_onnx_report *report,
                         st_error *error);

/* All of `st_onnx_import` that comes after reading the model. */
st_status st_onnx_convert(st_pool *pool, st_onnx_file *file, st_onnx_model *model,
                          const st_onnx_options *options, st_graph **graph, st_onnx_report *report,
                          st_error *error);
