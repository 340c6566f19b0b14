/* One built-in model: its name, its options, and the function that builds its graph. */
#pragma once

#include "core/graph.h"

enum { ST_MAX_MODEL_OPTIONS = 8 };

typedef struct {
    const char *name;
    const char *summary;
    double fallback;  /* the default */
    double low, high; /* the range, ends included */
    bool whole;
} st_model_option;

typedef struct st_model_builder st_model_builder;

typedef struct {
    const char *name;
    const char *summary;
    const st_model_option *options; /* up to a row without a name */
    /* Returns the model's output. `values` go by the rows of `options`. */
    st_tensor *(*build)(st_model_builder *builder, const double *values);
} st_model;
