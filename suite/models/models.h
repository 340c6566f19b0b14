/* The built-in models, named as in "gpt" or "gpt:layers=12,width=768". */
#pragma once

#include "core/graph.h"
#include "core/text/names.h"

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

/* For listing them. */
st_names st_model_names(void);
const st_model *st_model_at(int index);
st_names st_model_option_names(const st_model *model);

/* The model that `text` names before any colon, or NULL. */
const st_model *st_model_find(const char *text);

/* The name within a few typing errors of what `text` has before any colon, or NULL. */
const char *st_model_nearest(const char *text);

/* Builds the forward graph, with the options in `text`. No weight is generated until it is read,
 * and each depends only on the seed and its parameter's name. */
st_status st_model_build(const st_model *model, const char *text, uint64_t seed, st_graph **graph,
                         st_error *error);
