/* What an import finds out about an ONNX model besides its graph. */
#pragma once

#include "suite/untrained.h"

/* An initializer that is trained, but is not used as parameters are, and so may be a buffer. */
typedef struct {
    const char *name;
    bool stops_training; /* until the user has decided; otherwise it is only warned of */
} st_onnx_doubt;

typedef ST_LIST(st_onnx_doubt) st_onnx_doubts;

/* It lives in the graph's pool. */
typedef struct {
    st_texts warnings;
    /* How the exporter made another model of the user's, each with the recipe that avoids it. */
    st_texts changes;
    st_onnx_doubts doubts;
    const char *const *external_files; /* where the model's tensors lie, used or not */
    int32_t external_file_count;
    st_untrained_list untrained; /* only those whose reason does not show in the graph */
} st_onnx_report;
