/* The operations: what each computes, and the columns of their table, core/rules/table.c.
 *
 * "Layout" says what a device's kernel may assume of its operands; the planner inserts copies to
 * make it so. "In place" names the inputs whose memory output 0 may be given, with equal strides.
 * Tensors are floats unless said otherwise. All arithmetic on floats is float32, and shape rules
 * see only that type; `st_storage_rule` says which operands may be stored in fewer bits. */
#pragma once

#include "core/base/error.h"
#include "core/shape.h"

#include <stddef.h>

typedef enum {
    /* Elementwise, with NumPy's broadcasting. Layout: any. In place: any input.
     * Both operands of a binary operation have one type. */
    ST_OP_COPY, /* any type */
    ST_OP_CAST, /* to `cast.dtype`; an integer truncates toward zero, and is 0 for NaN */
    ST_OP_NEG,  /* these three also on integers */
    ST_OP_ABS,
    ST_OP_SIGN,
    ST_OP_FLOOR,
    ST_OP_CEIL,
    ST_OP_SQRT,
    ST_OP_EXP,
    ST_OP_LOG,
    ST_OP_SIN,
    ST_OP_COS,
    ST_OP_ERF,
    ST_OP_TANH,
    ST_OP_SIGMOID,
    ST_OP_RELU, /* keeps NaN */
    ST_OP_GELU,
    ST_OP_GELU_TANH,
    ST_OP_IS_NAN, /* -> bool */
    ST_OP_NOT,    /* bool -> bool */
    ST_OP_ADD,    /* these eight also on integers, which wrap round */
    ST_OP_SUB,
    ST_OP_MUL,
    ST_OP_DIV,  /* integers truncate, and x / 0 is 0 */
    ST_OP_FMOD, /* has the dividend's sign; for integers x % 0 is 0 */
    ST_OP_POW,
    ST_OP_MAX, /* NaN wins */
    ST_OP_MIN,
    ST_OP_EQUAL, /* any type -> bool */
    ST_OP_LESS,
    ST_OP_LESS_EQUAL,
    ST_OP_AND, /* bool -> bool */
    ST_OP_OR,
    ST_OP_RELU_GRAD,      /* (dy, y) -> dx; 0 where y <= 0 */
    ST_OP_TANH_GRAD,      /* (dy, y) -> dx */
    ST_OP_SIGMOID_GRAD,   /* (dy, y) -> dx */
    ST_OP_GELU_GRAD,      /* (dy, x) -> dx */
    ST_OP_GELU_TANH_GRAD, /* (dy, x) -> dx */
    ST_OP_SILU_GATE,      /* (x, value) -> x * sigmoid(x) * value */
    ST_OP_SILU_GRAD,      /* (dy, x) -> dx, of x * sigmoid(x) */
    ST_OP_SELECT,         /* (bool, a, b), of any one type */
    ST_OP_ADD_N,          /* the sum of two or more inputs, from left to right */

    /* Views, of any type. They share their input's memory, and no kernel runs. */
    ST_OP_RESHAPE,   /* to the given shape */
    ST_OP_TRANSPOSE, /* output axis i is input axis `transpose.order[i]` */
    ST_OP_SLICE,     /* y[i] = x[start + i * step] along `slice.axis`, to the given shape */
    ST_OP_EXPAND,    /* broadcasts to the given shape */
    ST_OP_DETACH,    /* x as it is, but no gradient passes */

    /* Moving and reducing. Layout: any, for outputs too. Indices are int64; a negative one counts
     * from the end, and one out of range fails the step with ST_BAD_INPUT. */
    ST_OP_CONCAT,      /* any type, along `along.axis` */
    ST_OP_PAD,         /* undoes a slice: zeros of the given shape, y[start + i * step] = x[i] */
    ST_OP_GATHER,      /* (x of any type, indices): NumPy's take along `along.axis` */
    ST_OP_SCATTER_ADD, /* (dy, indices): undoes a gather, adding into zeros of the given shape */
    ST_OP_REDUCE_SUM,  /* over `reduce.axes`, which keep size 1; also on integers */
    ST_OP_REDUCE_MAX,  /* likewise; NaN wins */

    /* (clock) -> bool of the given shape. Layout: dense. Element i of n is true if
     *   st_random_uniform(st_random_key(st_random_key(seed, step), key), shard * n + i) >= drop. */
    ST_OP_RANDOM_MASK,

    /* (a [..., m, k], b [..., k, n]) -> [..., m, n], all of one rank; batch axes broadcast.
     * Layout: each matrix, the output's too, is row-major or column-major with any leading
     * dimension that BLAS accepts. Batch strides are any that are not negative. */
    ST_OP_MATMUL,

    /* Windows over 1 to 3 spatial axes. Layout: images [batch, channels, ...] are channels-last,
     * and weights [out, in / groups, ...] are dense. */
    ST_OP_CONV,              /* (x, w) -> y */
    ST_OP_CONV_GRAD_INPUT,   /* (dy, w) -> dx of the given shape: the transposed convolution */
    ST_OP_CONV_GRAD_WEIGHT,  /* (dy, x) -> dw of the given shape */
    ST_OP_MAX_POOL,          /* (x) -> y, choices; the first of equal elements wins */
    ST_OP_MAX_POOL_GRAD,     /* (dy, choices) -> dx of the given shape */
    ST_OP_AVERAGE_POOL,      /* (x) -> y */
    ST_OP_AVERAGE_POOL_GRAD, /* (dy) -> dx of the given shape */

    /* Statistics per channel (axis 1), of this batch. Layout: channels-last. In place: input 0.
     *   y = activation(scale * normalised x + bias + residual)
     * A residual, of x's shape, is optional, and goes with no activation but a plain ReLU. The
     * gradient takes the bias exactly if it has an activation, whose input it computes again. */
    ST_OP_BATCH_NORM,      /* (x, scale, bias, residual) -> y, mean, biased variance */
    ST_OP_BATCH_NORM_GRAD, /* (dy, x, scale, mean, variance, bias) -> dx, dscale, dbias */

    /* Along the last axis. Layout: dense. In place: input 0, but for the loss itself. */
    ST_OP_SOFTMAX,         /* (x) -> y; a row of -infinity gives NaN, as in ONNX */
    ST_OP_SOFTMAX_GRAD,    /* (dy, y) -> dx */
    ST_OP_LAYER_NORM,      /* (x, scale [n], bias [n]) -> y, mean [..., 1], 1 / deviation */
    ST_OP_LAYER_NORM_GRAD, /* (dy, x, scale, mean, 1 / deviation) -> dx, dscale, dbias */
    /* (logits [..., n], int64 target [...]) -> loss [...], log-sum-exp [...]. A target of
     * ST_IGNORED_TARGET gives loss 0; any other outside [0, n) fails with ST_BAD_INPUT. */
    ST_OP_CROSS_ENTROPY,
    ST_OP_CROSS_ENTROPY_GRAD, /* (logits, target, log-sum-exp, dloss) -> dlogits; 0 if ignored */

    /* (q [b, h, s, d], k [b, g, t, d], v [b, g, t, e], mask, clock) -> y [b, h, s, e], statistics
     *   y = dropout(softmax(scale * q k' + mask)) v, without ever storing an s x t matrix.
     * g divides h, and each head of k and v serves h / g neighbouring heads of q.
     * The mask broadcasts to [b, h, s, t] from rank 4, and gets no gradient. A row that it makes
     * -infinity throughout gives zeros. Dropout is that of a random mask of shape [b, h, s, t]. The
     * statistics [b, h, s, 2] are, for each row, some m that is at least its largest score, and
     * 1 / sum(exp(score - m)). They stay apart because a mask of -3e38 would swallow the sum.
     * Layout: rows, but any for the mask. */
    ST_OP_ATTENTION,
    ST_OP_ATTENTION_GRAD, /* (q, k, v, mask, clock, y, statistics, dy) -> dq, dk, dv */

    /* Updates. They write to their first inputs, have no outputs, and run once a step.
     * Layout: dense. The optimizers follow PyTorch's definitions. */
    ST_OP_RUNNING_AVERAGE, /* (state, x): state = keep * state + gain * x */
    ST_OP_SGD,             /* (parameter, gradient) */
    ST_OP_ADAMW,           /* (parameter, first moment, second moment, gradient, clock) */

    /* (x) -> its mean over the ranks of a data-parallel group. Layout: dense. It runs once a step.
     * In a program it is a transfer without outputs, which overwrites any number of inputs. */
    ST_OP_ALL_REDUCE,

    /* The rest occur only in programs. */

    ST_OP_CHAIN, /* elementwise operations in one pass: "core/chain.h" */

    /* A transfer starts after all earlier instructions, and runs beside the later ones until an
     * await of its `transfer.number`. Swaps, and all-reduces, each finish in the order of their
     * starts. A swap's operand is a whole buffer, as bytes, and `transfer.spill_offset` is its
     * place in the spill space. */
    ST_OP_SWAP_OUT, /* (buffer) */
    ST_OP_SWAP_IN,  /* () -> buffer */
    ST_OP_AWAIT,    /* (the transfer's operands, which it keeps alive) */

    ST_OP_COUNT
} st_op;

enum { ST_MAX_OUTPUTS = 3, ST_MAX_SPATIAL_RANK = 3, ST_IGNORED_TARGET = -100 };

/* The clock is an int64 tensor that the executor sets before each step. `step` counts from 0, and
 * `shard` says which part of the global batch this device holds. */
enum { ST_CLOCK_SEED, ST_CLOCK_STEP, ST_CLOCK_SHARD, ST_CLOCK_FIELDS };

/* Output size = (input + before + after - (size - 1) * dilation - 1) / stride + 1. Entries beyond
 * the spatial rank are 0. A pool's choices are uint8 for windows under 256 elements, else int64;
 * what they hold is the device's own affair. */
typedef struct {
    int64_t size[ST_MAX_SPATIAL_RANK];
    int64_t stride[ST_MAX_SPATIAL_RANK];
    int64_t dilation[ST_MAX_SPATIAL_RANK]; /* 1 is none */
    int64_t before[ST_MAX_SPATIAL_RANK];   /* padding, not negative */
    int64_t after[ST_MAX_SPATIAL_RANK];
    int64_t groups;         /* convolutions */
    int64_t counts_padding; /* average pools: whether padding counts in the divisor */
} st_window;

/* What a batch norm may end in, as PyTorch defines them. */
typedef enum {
    ST_NO_ACTIVATION,
    ST_RELU,
    ST_RELU6,
    ST_SILU,
    ST_HARD_SWISH,
    ST_ACTIVATION_COUNT
} st_activation;

/* Every field takes eight bytes, so there is no padding, and attributes hash as bytes. */
typedef union {
    struct {
        int64_t dtype;
    } cast;
    struct {
        int64_t order[ST_MAX_RANK];
    } transpose;
    struct {
        int64_t axis, start, step;
    } slice;
    struct {
        int64_t axis;
    } along;
    struct {
        int64_t axes; /* bit i is axis i */
    } reduce;
    struct {
        double drop;
        uint64_t key; /* from the source model's node, so that rewrites keep the mask */
    } random;
    st_window window;
    struct {
        double epsilon;
        int64_t rms; /* layer norms: take the mean to be 0 */
    } norm;
    struct {
        double epsilon;
        int64_t activation;
    } batch_norm;
    struct {
        double keep, gain;
    } average;
    struct {
        double learning_rate, beta1, beta2, epsilon, weight_decay; /* SGD has only the first */
    } optimizer;
    struct {
        double scale;
        int64_t masked; /* if not, the mask is ignored */
        double drop;
        uint64_t key;
        /* A promise that s = t, and that the mask hides exactly the keys after each query's own and
         * adds nothing to the others. So a kernel need not read it. */
        int64_t causal;
    } attention;
    struct {
        int64_t number; /* transfers count from 0, in the order of their starts */
        int64_t spill_offset;
    } transfer;
} st_attributes;

/* What shape rules and costs see of a tensor. */
typedef struct {
    st_dtype dtype;
    st_shape shape;
} st_type;

/* One use of an operation. The shape rule fills `outputs`; on entry `outputs[0].shape` is the
 * given shape, for the operations that take one. */
typedef struct {
    st_op op;
    const st_attributes *attributes;
    const st_type *inputs;
    int input_count;
    st_type outputs[ST_MAX_OUTPUTS];
} st_signature;

typedef enum {
    ST_KIND_ELEMENTWISE,
    ST_KIND_VIEW,
    ST_KIND_MEMORY_BOUND,
    ST_KIND_COMPUTE_BOUND,
    ST_KIND_UPDATE,
    ST_KIND_TRANSFER,
} st_op_kind;

typedef enum {
    ST_LAYOUT_ANY,
    ST_LAYOUT_DENSE,
    ST_LAYOUT_MATRIX,
    ST_LAYOUT_ROWS, /* row-major matrices, otherwise as free as a matmul's */
    ST_LAYOUT_CHANNELS_LAST,
} st_layout;

enum { ST_VARIADIC = -1 };

/* Which float operands may be stored in a narrow type, such as bfloat16. All others are float32. A
 * kernel widens what it reads, and rounds what it writes. */
typedef struct {
    bool is_free;     /* any may, each by itself; then the rest of the rule is unused */
    uint8_t inputs;   /* bit i: input i may, and all of these have one type */
    uint8_t outputs;  /* likewise, and they have the type of those inputs */
    bool may_widen;   /* or these outputs are float32, whatever the inputs' type */
    bool is_delicate; /* it magnifies its input's rounding, so that had better be float32 */
} st_storage_rule;

static inline bool st_storage_has(uint8_t operands, int index) {
    return index < 8 && (operands >> index & 1);
}

typedef struct {
    const char *name;
    st_op_kind kind;
    int inputs; /* or ST_VARIADIC */
    int outputs;
    st_status (*infer)(st_signature *signature, st_error *error);
    double (*flops)(const st_signature *signature);
    size_t attribute_bytes; /* how much of the union it reads */
    st_layout layout;       /* of every operand but a convolution's weights */
    int in_place;           /* how many leading inputs output 0 may overwrite, or ST_VARIADIC */
    int writes;             /* updates: how many leading inputs they change */
    st_storage_rule storage;
} st_op_info;

const st_op_info *st_op_describe(st_op op);
