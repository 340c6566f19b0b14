/* A decoder of pre-norm blocks, with learned positions and an untied output layer. */
#include "core/base/hash.h"
#include "suite/models/decoder.h"

#include <inttypes.h>

enum { LAYERS, WIDTH, HEADS, SEQ, BATCH, VOCAB, DROPOUT, TANH, OPTION_COUNT };

const st_model_option st_gpt_options[OPTION_COUNT + 1] = {
    [LAYERS] = {"layers", "blocks", 6, 1, ST_MODEL_MAX_LAYERS, true},
    [WIDTH] = {"width", "features of a token", 384, 1, ST_MODEL_MAX_SIZE, true},
    [HEADS] = {"heads", "attention heads; a divisor of width", 6, 1, ST_MODEL_MAX_SIZE, true},
    [SEQ] = {"seq", "tokens in a sample", 256, 1, ST_MODEL_MAX_SIZE, true},
    [BATCH] = {"batch", "samples in a step", 8, 1, ST_MODEL_MAX_SIZE, true},
    [VOCAB] = {"vocab", "kinds of token", 4096, 1, ST_MODEL_MAX_SIZE, true},
    [DROPOUT] = {"dropout", "the share dropped, where GPT-2 drops", 0, 0, 0.99, false},
    [TANH] = {"tanh", "1 for GPT-2's approximation of the GELU", 0, 0, 1, true},
};

typedef struct {
    st_model_builder *builder;
    int64_t batch, seq, width, heads;
    double dropout;
    st_op gelu;
    st_tensor *mask;
} decoder;

/* A module may drop once, since its path is the key. */
static st_tensor *drop(const decoder *model, st_tensor *x) {
    st_graph *graph = model->builder->graph;
    if (model->dropout == 0)
        return x;
    return st_dropout(graph, x, model->dropout, st_hash_text(0, graph->origin.module));
}

/* [batch, seq, 3 * width] -> [batch, seq, width] */
static st_tensor *attend(const decoder *model, st_tensor *qkv) {
    st_graph *graph = model->builder->graph;
    st_tensor *parts[3];
    for (int i = 0; i < 3; i++) {
        st_tensor *part = st_slice(graph, qkv, 2, i * model->width, model->width, 1);
        parts[i] = st_decoder_split_heads(graph, part, model->heads);
    }
    st_tensor *weights = st_decoder_weigh(graph, parts[0], parts[1], model->mask);
    return st_decoder_mix(graph, drop(model, weights), parts[2]);
}

static st_tensor *block(const decoder *model, const char *path, st_tensor *x) {
    st_model_builder *builder = model->builder;
    st_model_enter(builder, path, "norm1");
    st_tensor *y = st_model_layer_norm(builder, x);
    st_model_enter(builder, path, "qkv");
    y = st_model_linear(builder, y, 3 * model->width, true);
    st_model_enter(builder, path, "");
    y = attend(model, y);
    st_model_enter(builder, path, "proj");
    y = drop(model, st_model_linear(builder, y, model->width, true));
    st_model_enter(builder, path, "");
    x = st_binary(builder->graph, ST_OP_ADD, x, y);

    st_model_enter(builder, path, "norm2");
    y = st_model_layer_norm(builder, x);
    st_model_enter(builder, path, "up");
    y = st_model_linear(builder, y, 4 * model->width, true);
    st_model_enter(builder, path, "");
    y = st_unary(builder->graph, model->gelu, y);
    st_model_enter(builder, path, "down");
    y = drop(model, st_model_linear(builder, y, model->width, true));
    st_model_enter(builder, path, "");
    return st_binary(builder->graph, ST_OP_ADD, x, y);
}

static st_tensor *embed(const decoder *model, int64_t vocab) {
    st_model_builder *builder = model->builder;
    st_graph *graph = builder->graph;
    st_tensor *ids =
        st_graph_leaf(graph, ST_ROLE_INPUT, ST_I64, ST_SHAPE(model->batch, model->seq), "input");
    st_model_enter(builder, "", "tokens");
    st_tensor *tokens = st_model_embedding(builder, ids, ST_SHAPE(vocab, model->width),
                                           (st_fill){ST_FILL_NORMAL, 1});
    st_model_enter(builder, "", "");
    st_tensor *positions =
        st_model_weight(builder, ST_ROLE_PARAMETER, "positions", ST_SHAPE(model->seq, model->width),
                        (st_fill){ST_FILL_NORMAL, 0.02});
    return drop(model, st_binary(graph, ST_OP_ADD, tokens, positions));
}

st_tensor *st_gpt_build(st_model_builder *builder, const double *values) {
    decoder model = {.builder = builder,
                     .batch = (int64_t)values[BATCH],
                     .seq = (int64_t)values[SEQ],
                     .width = (int64_t)values[WIDTH],
                     .heads = (int64_t)values[HEADS],
                     .dropout = values[DROPOUT],
                     .gelu = values[TANH] != 0 ? ST_OP_GELU_TANH : ST_OP_GELU};
    if (model.width % model.heads != 0)
        return st_graph_fail(builder->graph, ST_BAD_INPUT,
                             "width=%" PRId64 " is not a multiple of heads=%" PRId64, model.width,
                             model.heads);
    st_tensor *x = embed(&model, (int64_t)values[VOCAB]);
    model.mask = st_decoder_mask(builder, model.seq);
    for (int layer = 0; layer < (int)values[LAYERS]; layer++)
        x = block(&model, st_model_enter_numbered(builder, "blocks", layer), x);
    st_model_enter(builder, "", "norm");
    x = st_model_layer_norm(builder, x);
    st_model_enter(builder, "", "head");
    return st_model_linear(builder, x, (int64_t)values[VOCAB], false);
}
