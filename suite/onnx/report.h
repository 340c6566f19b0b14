/* What an import finds out about an ONNX model besides its graph. */
#pragma once

#include "suite/untrained.h"

/* It lives in the graph's pool. */
typedef struct {
    st_texts warnings;
    /* How the exporter made another model of the user's, each with the recipe that avoids it. */
    st_texts changes;
    const char *const *external_files; /* where the model's tensors lie, used or not */
    int32_t external_file_count;
    st_untrained_list untrained; /* only those whose reason does not show in the graph */
} st_onnx_report;
