/* Lists the files of external data that a model names, so that no output replaces one. */
#pragma once

#include "suite/onnx/importer.h"

/* Adds those of one graph to `importer->external_files`, with paths that live in the importer's
 * graph. */
st_status st_onnx_note_external_files(st_onnx_importer *importer, const st_onnx_graph *graph,
                                      st_error *error);
