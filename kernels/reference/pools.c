/* Reference kernels for pooling. A max pool's choice is the number of the winning tap. */
#include "kernels/reference/kernels.h"

#include <math.h>

st_status st_reference_max_pool(st_reference_call *call, st_error *error) {
    (void)error;
    const st_array *x = &call->inputs[0], *y = &call->outputs[0];
    const st_window *window = &call->attributes->window;
    st_shape taps = st_reference_taps(window, &x->shape);
    int64_t source[ST_MAX_RANK] = {0};
    ST_EACH_INDEX(at, &y->shape) {
        double best = -INFINITY;
        int64_t choice = -1;
        ST_EACH_INDEX(tap, &taps) {
            if (!st_reference_locate_tap(window, &x->shape, at.index, tap.index, source))
                continue;
            double value = st_array_get(x, source);
            if (choice < 0 || value > best || isnan(value)) {
                best = value;
                choice = tap.number;
            }
        }
        st_array_set(y, at.index, best);
        st_array_set_integer(&call->outputs[1], at.index, choice);
    }
    return ST_OK;
}

static double divisor(const st_window *window, const st_shape *image, const int64_t *position) {
    st_shape taps = st_reference_taps(window, image);
    int64_t count = 0, source[ST_MAX_RANK];
    ST_EACH_INDEX(tap, &taps) {
        count += window->counts_padding ||
                 st_reference_locate_tap(window, image, position, tap.index, source);
    }
    return (double)count;
}

st_status st_reference_average_pool(st_reference_call *call, st_error *error) {
    (void)error;
    const st_array *x = &call->inputs[0], *y = &call->outputs[0];
    const st_window *window = &call->attributes->window;
    st_shape taps = st_reference_taps(window, &x->shape);
    int64_t source[ST_MAX_RANK] = {0};
    ST_EACH_INDEX(at, &y->shape) {
        double sum = 0;
        ST_EACH_INDEX(tap, &taps) {
            if (st_reference_locate_tap(window, &x->shape, at.index, tap.index, source))
                sum += st_array_get(x, source);
        }
        st_array_set(y, at.index, sum / divisor(window, &x->shape, at.index));
    }
    return ST_OK;
}

/* A max pool gives all of an output's gradient to the tap that won, and an average pool shares it
 * among them all. */
st_status st_reference_pool_grad(st_reference_call *call, st_error *error) {
    const st_array *dy = &call->inputs[0], *dx = &call->outputs[0];
    const st_window *window = &call->attributes->window;
    bool is_max = call->op == ST_OP_MAX_POOL_GRAD;
    st_reference_sums sums;
    ST_TRY(st_reference_sums_create(call, dx, &sums, error));
    st_shape taps = st_reference_taps(window, &dx->shape);
    int64_t source[ST_MAX_RANK] = {0};
    ST_EACH_INDEX(at, &dy->shape) {
        int64_t choice = is_max ? st_array_get_integer(&call->inputs[1], at.index) : -1;
        double share =
            st_array_get(dy, at.index) / (is_max ? 1 : divisor(window, &dx->shape, at.index));
        ST_EACH_INDEX(tap, &taps) {
            if ((!is_max || tap.number == choice) &&
                st_reference_locate_tap(window, &dx->shape, at.index, tap.index, source))
                st_reference_sums_add(&sums, source, share);
        }
    }
    st_reference_sums_store(&sums, dx);
    return ST_OK;
}
