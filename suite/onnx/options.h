/* Which model to import from an ONNX file, and at which sizes. */
#pragma once

typedef struct {
    const char *path;
    const char *const *dims; /* "NAME=N": the sizes of the inputs' dynamic axes */
    int dim_count;
    const char *output; /* the name of the one to import; NULL for the first */
} st_onnx_options;
