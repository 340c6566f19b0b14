/* Computing a graph. Every tensor is held as floats, rounded to its type. Those of attention are in
 * row-major order, and those of a convolution channels-last. */
#include "core/dtype.h"
#include "tests/cuda/standins/cudnn/standin.h"

#include <math.h>
#include <stdlib.h>

/* Over the elements of four axes in row-major order, with `i` and its coordinates `at`. */
#define EACH_PLACE(t)                                                                              \
    for (int64_t i = 0, at[4] = {0}, count = tensor_elements(t); i < count; i++, advance(t, at))

static void advance(const tensor *t, int64_t *at) {
    for (int axis = 3; axis >= 0 && ++at[axis] == t->sizes[axis]; axis--)
        at[axis] = 0;
}

/* The element of `t` that goes with a place in a tensor whose sizes are multiples of its own. */
static int64_t place_in(const tensor *t, const tensor *larger, const int64_t *at) {
    int64_t place = 0;
    for (int axis = 0; axis < 4; axis++) {
        int64_t size = t->sizes[axis];
        place = place * size + (size == larger->sizes[axis] ? at[axis]
                                : size == 1                 ? 0
                                            : at[axis] / (larger->sizes[axis] / size));
    }
    return place;
}

static float round_to_bf16(float value) {
    return st_bf16_to_float(st_bf16_from_float(value));
}

static void move_element(const tensor *t, int64_t offset, float *value) {
    uint16_t *narrow = t->data;
    float *wide = t->data;
    if (!t->is_written)
        *value = t->type == CUDNN_DATA_FLOAT ? wide[offset] : st_bf16_to_float(narrow[offset]);
    else if (t->type == CUDNN_DATA_FLOAT)
        wide[offset] = *value;
    else
        narrow[offset] = st_bf16_from_float(*value);
}

/* Loads an input, or stores an output. */
static void move(const computation *c, const tensor *t, float *values) {
    const int64_t *strides = t->strides;
    if (t->by_value) {
        *values = t->value * (standin_is_wrong("scale") ? 1.05F : 1);
    } else if (c->is_convolution) {
        for (int64_t i = 0, count = tensor_elements(t); i < count; i++)
            move_element(t, i, &values[i]);
    } else {
        EACH_PLACE(t) {
            move_element(t,
                         at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] +
                             at[3] * strides[3],
                         &values[i]);
        }
    }
}

static float apply(const operation *o, const float *in, const int64_t *at) {
    switch (o->mode) {
    case CUDNN_POINTWISE_ADD:
        return in[0] + in[1];
    case CUDNN_POINTWISE_SUB:
        return in[0] - in[1];
    case CUDNN_POINTWISE_MUL:
        return in[0] * in[1];
    case CUDNN_POINTWISE_DIV:
        return in[0] / in[1];
    case CUDNN_POINTWISE_EXP:
        return expf(in[0]);
    case CUDNN_POINTWISE_LOG:
        return logf(in[0]);
    case CUDNN_POINTWISE_CMP_GE:
        return (float)(in[0] >= in[1]);
    case CUDNN_POINTWISE_GEN_INDEX:
        return (float)at[o->axis];
    case CUDNN_POINTWISE_BINARY_SELECT:
        return in[2] != 0 ? in[0] : in[1];
    default:
        REQUIRE(o->mode == CUDNN_POINTWISE_IDENTITY);
        return in[0];
    }
}

static void pointwise(const computation *c, const operation *o, float **values) {
    const tensor *made = &c->tensors[o->output];
    bool sees_next_key = o->mode == CUDNN_POINTWISE_CMP_GE && standin_is_wrong("mask");
    EACH_PLACE(made) {
        float in[3] = {NAN, NAN, NAN};
        for (int j = 0; j < o->input_count; j++)
            in[j] = values[o->inputs[j]][place_in(&c->tensors[o->inputs[j]], made, at)];
        if (sees_next_key)
            in[0]++;
        values[o->output][i] = apply(o, in, at);
    }
}

/* Tensor cores take both factors in bfloat16, whatever type the graph gives them. */
static void matmul(const computation *c, const operation *o, float **values) {
    const tensor *made = &c->tensors[o->output], *b = &c->tensors[o->inputs[1]];
    int64_t depth = b->sizes[2], columns = b->sizes[3], group = made->sizes[1] / b->sizes[1];
    bool takes_turns = standin_is_wrong("heads");
    for (int64_t row = 0; row < tensor_elements(made) / columns; row++) {
        int64_t head = row / made->sizes[2];
        head = takes_turns ? head % (b->sizes[0] * b->sizes[1]) : head / group;
        const float *right = values[o->inputs[1]] + head * depth * columns;
        float *sums = values[o->output] + row * columns;
        for (int64_t k = 0; k < depth; k++) {
            float left = round_to_bf16(values[o->inputs[0]][row * depth + k]);
            for (int64_t column = 0; column < columns; column++)
                sums[column] += left * right[k * columns + column];
        }
    }
}

static void reduce(const computation *c, const operation *o, float **values) {
    const tensor *from = &c->tensors[o->inputs[0]], *made = &c->tensors[o->output];
    bool adds = o->mode == CUDNN_REDUCE_TENSOR_ADD;
    for (int64_t i = 0; i < tensor_elements(made); i++)
        values[o->output][i] = adds ? 0 : -INFINITY;
    EACH_PLACE(from) {
        float *result = &values[o->output][place_in(made, from, at)];
        *result =
            adds ? *result + values[o->inputs[0]][i] : fmaxf(*result, values[o->inputs[0]][i]);
    }
}

static void transpose(const computation *c, const operation *o, float **values) {
    const tensor *from = &c->tensors[o->inputs[0]], *made = &c->tensors[o->output];
    EACH_PLACE(made) {
        int64_t source[] = {at[0], at[1], at[3], at[2]};
        values[o->output][i] = values[o->inputs[0]][place_in(from, from, source)];
    }
}

static int64_t pixels(const tensor *t) {
    return tensor_elements(t) / t->sizes[0] / t->sizes[1];
}

/* The pixel of the image that a tap sees from a pixel of the result; -1 in the padding. */
static int64_t pixel_seen(const computation *c, int64_t pixel, int64_t tap) {
    const int64_t *x = c->tensors[c->image].sizes + 2, *w = c->tensors[c->weights].sizes + 2;
    const int64_t *y = c->tensors[c->result].sizes + 2;
    int64_t seen = 0, below = 1;
    for (int64_t i = c->tensors[c->image].rank - 3; i >= 0; below *= x[i--]) {
        int64_t at = pixel % y[i] * c->stride[i] - c->before[i] + tap % w[i] * c->dilation[i];
        if (at < 0 || at >= x[i])
            return -1;
        seen += at * below;
        pixel /= y[i];
        tap /= w[i];
    }
    return seen;
}

/* Each of the three tensors is a sum of products of the other two, over the same triples. */
static void convolve(const computation *c, const operation *o, float **values) {
    const tensor *x = &c->tensors[c->image], *w = &c->tensors[c->weights];
    const tensor *y = &c->tensors[c->result];
    int64_t count = tensor_elements(&c->tensors[o->output]), inputs = w->sizes[1];
    int64_t outputs = w->sizes[0], group_outputs = outputs / (x->sizes[1] / inputs);
    int64_t taps = pixels(w), image_pixels = pixels(x), result_pixels = pixels(y), at[3];
    double *sums = standin_copy(NULL, count * sizeof *sums);
    int first = (o->output + 1) % 3, second = (o->output + 2) % 3;
    for (int64_t row = 0; row < y->sizes[0] * result_pixels; row++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t seen = pixel_seen(c, row % result_pixels, tap);
            int64_t pixel = row / result_pixels * image_pixels + seen;
            for (int64_t out = 0; seen >= 0 && out < outputs; out++) {
                at[c->image] = pixel * x->sizes[1] + out / group_outputs * inputs;
                at[c->weights] = (out * taps + tap) * inputs;
                at[c->result] = row * outputs + out;
                for (int64_t in = 0; in < inputs; in++, at[c->image]++, at[c->weights]++)
                    sums[at[o->output]] +=
                        (double)values[first][at[first]] * values[second][at[second]];
            }
        }
    }
    for (int64_t i = 0; i < count; i++)
        values[o->output][i] = (float)sums[i];
    free(sums);
}

static void keep_bits(float *values, int64_t count, int kept) {
    uint32_t dropped = (UINT32_C(1) << (23 - kept)) - 1, bits;
    for (int64_t i = 0; i < count; i++) {
        memcpy(&bits, &values[i], sizeof bits);
        bits = (bits + dropped / 2) & ~dropped;
        memcpy(&values[i], &bits, sizeof bits);
    }
}

static void run_operation(const computation *c, const operation *o, float **values) {
    if (c->is_convolution)
        convolve(c, o, values);
    else if (o->kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
        pointwise(c, o, values);
    else if (o->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        matmul(c, o, values);
    else if (o->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
        reduce(c, o, values);
    else
        transpose(c, o, values);
    const tensor *made = &c->tensors[o->output];
    for (int64_t i = made->type == CUDNN_DATA_BFLOAT16 ? tensor_elements(made) : 0; i-- > 0;)
        values[o->output][i] = round_to_bf16(values[o->output][i]);
}

/* The input in memory of the graph's first such operation; -1 if there is none. */
static int stored_term(const computation *c, int mode) {
    for (const operation *o = c->operations; o < c->operations + c->operation_count; o++)
        if (o->kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR && o->mode == mode &&
            !c->tensors[o->inputs[1]].is_written)
            return o->inputs[1];
    return -1;
}

/* Given a bias, the real gradient may score the keys that a last tile lacks as 0. Their weights are
 * multiplied by zeros, which is harmless unless they overflow. The graph makes dq last. */
static void weigh_missing_keys(const computation *c, float **values) {
    enum { TILE_OF_KEYS = 128 };
    int bias = stored_term(c, CUDNN_POINTWISE_ADD), log_sums = stored_term(c, CUDNN_POINTWISE_SUB);
    if (bias < 0 || log_sums < 0 || c->tensors[bias].sizes[3] % TILE_OF_KEYS == 0)
        return;
    int dq = c->operations[c->operation_count - 1].output;
    for (int64_t i = 0; i < tensor_elements(&c->tensors[dq]); i++)
        values[dq][i] += 0 * expf(-values[log_sums][i / c->tensors[dq].sizes[3]]);
}

void compute(const computation *c, int factor_bits) {
    float *values[MAX_TENSORS] = {NULL};
    for (int i = 0; i < c->tensor_count; i++) {
        const tensor *t = &c->tensors[i];
        values[i] = standin_copy(NULL, tensor_elements(t) * sizeof(float));
        if (!t->is_written)
            move(c, t, values[i]);
        if (c->is_convolution)
            keep_bits(values[i], tensor_elements(t), factor_bits);
    }
    for (int i = 0; i < c->operation_count; i++)
        run_operation(c, &c->operations[i], values);
    weigh_missing_keys(c, values);
    for (int i = 0; i < c->tensor_count; i++) {
        if (c->tensors[i].is_written && !c->tensors[i].is_virtual)
            move(c, &c->tensors[i], values[i]);
        free(values[i]);
    }
}
