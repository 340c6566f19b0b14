/* Gradient rules. A rule adds the nodes that turn the gradient of a node's first output into those
 * of its inputs, and follows PyTorch where the derivative is not defined.
 *
 * Whatever forward tensor a rule reads stays in memory until then, so rules read as few as they
 * can. They serve the last input first: that is the weight, and once its gradient is there, the
 * other input's memory is free for the gradient that replaces it. */
#pragma once

#include "core/build.h"

/* One node, while it is differentiated. */
typedef struct {
    st_graph *graph;
    const st_node *node;
    st_tensor *const *x; /* the node's inputs */
    st_tensor *y, *dy;   /* its first output, and the gradient of that */
    struct st_backward *backward;
} st_derivative;

/* Whether a parameter lies behind this input. That is so for at least one. */
bool st_gradient_wanted(const st_derivative *d, int input);

/* Adds to an input's gradient, undoing any broadcasting. Does nothing if it is not wanted. */
void st_gradient_give(const st_derivative *d, int input, st_tensor *gradient);

/* For a slice: `dy` is the gradient of that part of the input. */
void st_gradient_give_part(const st_derivative *d);

typedef void st_gradient_function(const st_derivative *d);

typedef struct {
    st_gradient_function *differentiate; /* NULL if there is no rule */
    bool flat;                           /* no gradient passes: a step function, or a detach */
} st_gradient_rule;

const st_gradient_rule *st_gradient_rule_of(st_op op);

/* elementwise.c */
st_gradient_function st_gradient_pass, st_gradient_neg, st_gradient_abs, st_gradient_sqrt,
    st_gradient_exp, st_gradient_log, st_gradient_sin, st_gradient_cos, st_gradient_erf,
    st_gradient_tanh, st_gradient_sigmoid, st_gradient_relu, st_gradient_gelu,
    st_gradient_gelu_tanh, st_gradient_silu_gate, st_gradient_sub, st_gradient_mul, st_gradient_div,
    st_gradient_fmod, st_gradient_pow, st_gradient_extremum, st_gradient_select;

/* movement.c */
st_gradient_function st_gradient_reshape, st_gradient_transpose, st_gradient_slice,
    st_gradient_concat, st_gradient_pad, st_gradient_gather, st_gradient_scatter_add,
    st_gradient_reduce_sum, st_gradient_reduce_max;

/* layers.c */
st_gradient_function st_gradient_matmul, st_gradient_conv, st_gradient_conv_transpose,
    st_gradient_max_pool, st_gradient_average_pool, st_gradient_batch_norm, st_gradient_norm,
    st_gradient_softmax, st_gradient_cross_entropy, st_gradient_attention;
