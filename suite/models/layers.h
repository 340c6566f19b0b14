/* What the built-in models are made of: layers with the names, shapes and initial values of
 * PyTorch's. Errors stick in the graph. */
#pragma once

#include "core/build.h"
#include "suite/models/model.h"

struct st_model_builder {
    st_graph *graph;
    uint64_t seed;
    bool given[ST_MAX_MODEL_OPTIONS]; /* which options the user named */
};

/* The most that an option may ask for. The graph limits the products of sizes. */
enum { ST_MODEL_MAX_SIZE = 1 << 24, ST_MODEL_MAX_LAYERS = 10000 };

/* Nodes and weights that follow belong to the module "parent.child". Either part may be "".
 * Returns that path. */
const char *st_model_enter(st_model_builder *builder, const char *parent, const char *child);
const char *st_model_enter_numbered(st_model_builder *builder, const char *parent, int number);

typedef struct {
    enum {
        ST_FILL_CONSTANT, /* `scale` everywhere */
        ST_FILL_UNIFORM,  /* between -`scale` and `scale` */
        ST_FILL_NORMAL,   /* with deviation `scale` */
        ST_FILL_CAUSAL,   /* a square matrix: `scale` above the diagonal, else 0 */
        /* [positions, n]: of the rotary angles, position / scale^(2 * (column % (n / 2)) / n) */
        ST_FILL_COSINES,
        ST_FILL_SINES,
    } pattern;
    double scale;
} st_fill;

/* A float leaf of the present module. */
st_tensor *st_model_weight(st_model_builder *builder, st_role role, const char *name,
                           st_shape shape, st_fill fill);

/* These build the present module. */
st_tensor *st_model_linear(st_model_builder *builder, st_tensor *x, int64_t outputs, bool biased);
st_tensor *st_model_linear_filled(st_model_builder *builder, st_tensor *x, int64_t outputs,
                                  st_fill weights, const st_fill *bias); /* NULL: no bias */
st_tensor *st_model_embedding(st_model_builder *builder, st_tensor *ids, st_shape table,
                              st_fill fill);
st_tensor *st_model_layer_norm(st_model_builder *builder, st_tensor *x);
st_tensor *st_model_rms_norm(st_model_builder *builder, st_tensor *x);
st_tensor *st_model_batch_norm(st_model_builder *builder, st_tensor *x);

st_window st_model_square(int64_t size, int64_t stride, int64_t padding);

extern const st_model_option st_mlp_options[], st_gpt_options[], st_llama_options[],
    st_resnet18_options[], st_unet_options[];
st_tensor *st_mlp_build(st_model_builder *builder, const double *values);
st_tensor *st_gpt_build(st_model_builder *builder, const double *values);
st_tensor *st_llama_build(st_model_builder *builder, const double *values);
st_tensor *st_resnet18_build(st_model_builder *builder, const double *values);
st_tensor *st_unet_build(st_model_builder *builder, const double *values);
