/* The built-in models, named as in "gpt" or "gpt:layers=12,width=768". */
#pragma once

#include "core/text/names.h"
#include "suite/models/model.h"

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
