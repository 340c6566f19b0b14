/* Elementwise functions that have no primitive of their own: rounding, logarithms near 1, and
 * trigonometry. */
#include "suite/onnx/operators/operators.h"

#include <math.h>

st_tensor *st_onnx_round(st_graph *graph, st_tensor *x) {
    st_tensor *low = st_unary(graph, ST_OP_FLOOR, x), *half = st_scalar(graph, ST_F32, 0.5);
    st_tensor *rest = st_binary(graph, ST_OP_SUB, x, low);
    st_tensor *odd = st_cast(graph, st_binary_scalar(graph, ST_OP_FMOD, low, 2), ST_BOOL);
    st_tensor *above = st_binary(graph, ST_OP_LESS, half, rest);
    st_tensor *up = st_select(graph, st_binary(graph, ST_OP_EQUAL, rest, half), odd, above);
    return st_binary(graph, ST_OP_ADD, low, st_cast(graph, up, ST_F32));
}

st_tensor *st_lower_round(st_onnx_call *call) {
    return st_onnx_round(call->graph, call->inputs[0]);
}

enum { SERIES_TERMS = 6 };

/* Near 0, where `plain` loses its digits, the series c[0] x + c[1] x^2 + ... takes its place. That
 * never sees a large number, whose overflow would make the gradient NaN. */
static st_tensor *exact_near_zero(st_graph *graph, st_tensor *x, st_tensor *plain,
                                  const double coefficients[SERIES_TERMS]) {
    st_tensor *near = st_binary_scalar(graph, ST_OP_LESS, st_unary(graph, ST_OP_ABS, x), 1.0 / 16);
    st_tensor *small = st_select(graph, near, x, st_scalar(graph, ST_F32, 0));
    st_tensor *sum = st_onnx_scaled(graph, small, coefficients[SERIES_TERMS - 1]);
    for (int i = SERIES_TERMS - 2; i >= 0; i--)
        sum = st_binary(graph, ST_OP_MUL, st_binary_scalar(graph, ST_OP_ADD, sum, coefficients[i]),
                        small);
    return st_select(graph, near, sum, plain);
}

st_tensor *st_lower_log1p(st_onnx_call *call) {
    static const double series[] = {1, -1.0 / 2, 1.0 / 3, -1.0 / 4, 1.0 / 5, -1.0 / 6};
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *sum = st_binary_scalar(graph, ST_OP_ADD, x, 1);
    return exact_near_zero(graph, x, st_unary(graph, ST_OP_LOG, sum), series);
}

st_tensor *st_lower_expm1(st_onnx_call *call) {
    static const double series[] = {1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720};
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *power = st_unary(graph, ST_OP_EXP, x);
    return exact_near_zero(graph, x, st_binary_scalar(graph, ST_OP_SUB, power, 1), series);
}

st_tensor *st_lower_tan(st_onnx_call *call) {
    st_tensor *sine = st_unary(call->graph, ST_OP_SIN, call->inputs[0]);
    return st_binary(call->graph, ST_OP_DIV, sine,
                     st_unary(call->graph, ST_OP_COS, call->inputs[0]));
}

st_tensor *st_lower_cosh(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *rising = st_unary(graph, ST_OP_EXP, x);
    st_tensor *falling = st_unary(graph, ST_OP_EXP, st_unary(graph, ST_OP_NEG, x));
    return st_onnx_scaled(graph, st_binary(graph, ST_OP_ADD, rising, falling), 0.5);
}

/* A difference of exponentials would lose its digits near 0. */
st_tensor *st_lower_sinh(st_onnx_call *call) {
    st_tensor *tangent = st_unary(call->graph, ST_OP_TANH, call->inputs[0]);
    return st_binary(call->graph, ST_OP_MUL, tangent, st_lower_cosh(call));
}

/* 1 + sign * x */
static st_tensor *one_plus(st_graph *graph, double sign, st_tensor *x) {
    return st_binary_scalar(graph, ST_OP_ADD, st_onnx_scaled(graph, x, sign), 1);
}

/* sqrt(a) * sqrt(b), which does not overflow where a * b would. */
static st_tensor *root_of_product(st_graph *graph, st_tensor *a, st_tensor *b) {
    st_tensor *first = st_unary(graph, ST_OP_SQRT, a);
    return st_binary(graph, ST_OP_MUL, first, st_unary(graph, ST_OP_SQRT, b));
}

/* On the positive side, where nothing cancels. Abs and Sign would have no slope at 0. */
st_tensor *st_lower_asinh(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    st_tensor *negative = st_cast(graph, st_binary_scalar(graph, ST_OP_LESS, x, 0), ST_F32);
    st_tensor *sign = one_plus(graph, -2, negative), *size = st_binary(graph, ST_OP_MUL, x, sign);
    st_tensor *root =
        st_unary(graph, ST_OP_SQRT, one_plus(graph, 1, st_binary(graph, ST_OP_MUL, x, x)));
    return st_binary(graph, ST_OP_MUL, sign,
                     st_unary(graph, ST_OP_LOG, st_binary(graph, ST_OP_ADD, size, root)));
}

st_tensor *st_lower_acosh(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *below = st_binary_scalar(graph, ST_OP_SUB, x, 1);
    st_tensor *root = root_of_product(graph, below, one_plus(graph, 1, x));
    return st_unary(graph, ST_OP_LOG, st_binary(graph, ST_OP_ADD, x, root));
}

st_tensor *st_lower_atanh(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *above = one_plus(graph, 1, x);
    st_tensor *ratio = st_binary(graph, ST_OP_DIV, above, one_plus(graph, -1, x));
    return st_onnx_scaled(graph, st_unary(graph, ST_OP_LOG, ratio), 0.5);
}

/* The angle of the point (run, rise), where run is not negative. The first guess is within 0.072,
 * and adding the tangent of what is missing cubes that error, so twice is exact in float32. */
static st_tensor *angle(st_graph *graph, st_tensor *run, st_tensor *rise) {
    st_tensor *length = st_binary(graph, ST_OP_ADD, run, st_unary(graph, ST_OP_ABS, rise));
    st_tensor *guess = st_onnx_scaled(graph, st_binary(graph, ST_OP_DIV, rise, length), M_PI_2);
    for (int i = 0; i < 2; i++) {
        st_tensor *sine = st_unary(graph, ST_OP_SIN, guess);
        st_tensor *cosine = st_unary(graph, ST_OP_COS, guess);
        st_tensor *across = st_onnx_sum_of_products(graph, ST_OP_SUB, rise, cosine, run, sine);
        st_tensor *along = st_onnx_sum_of_products(graph, ST_OP_ADD, run, cosine, rise, sine);
        guess = st_binary(graph, ST_OP_ADD, guess, st_binary(graph, ST_OP_DIV, across, along));
    }
    return guess;
}

/* Exports of atan2 divide by zero, so infinities have to work. */
st_tensor *st_lower_atan(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = st_binary_scalar(graph, ST_OP_MAX, call->inputs[0], -1e18);
    x = st_binary_scalar(graph, ST_OP_MIN, x, 1e18);
    return angle(graph, st_scalar(graph, ST_F32, 1), x);
}

st_tensor *st_lower_asin(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *below = one_plus(graph, -1, x);
    return angle(graph, root_of_product(graph, below, one_plus(graph, 1, x)), x);
}

st_tensor *st_lower_acos(st_onnx_call *call) {
    st_tensor *right_angle = st_scalar(call->graph, ST_F32, M_PI_2);
    return st_binary(call->graph, ST_OP_SUB, right_angle, st_lower_asin(call));
}
