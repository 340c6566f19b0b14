/* Reading an operation graph from its descriptors, and the rules that it must keep. */
#include "tests/cuda/standins/cudnn/standin.h"

#include <string.h>

#define ONE(c_type, of, name, type) (*(const c_type *)required_attribute(of, name, type, 1))

int64_t tensor_elements(const tensor *t) {
    int64_t count = 1;
    for (int axis = 0; axis < t->rank; axis++)
        count *= t->sizes[axis];
    return count;
}

static int64_t element_bytes(const tensor *t) {
    return t->type == CUDNN_DATA_BFLOAT16 ? 2 : 4;
}

size_t tensor_span_bytes(const tensor *t) {
    int64_t last = 0;
    for (int axis = 0; axis < t->rank; axis++)
        last += (t->sizes[axis] - 1) * t->strides[axis];
    return (size_t)((last + 1) * element_bytes(t));
}

static void read_integers(const bag *of, cudnnBackendAttributeName_t name, int64_t count,
                          int64_t least, int64_t *values) {
    memcpy(values, required_attribute(of, name, CUDNN_TYPE_INT64, count), count * sizeof *values);
    for (int64_t i = 0; i < count; i++)
        REQUIRE(values[i] >= least);
}

/* Returns its place. */
static int read_tensor(computation *c, const bag *of, cudnnBackendAttributeName_t name) {
    const bag *d = part_of(of, name, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    tensor t = {.id = ONE(int64_t, d, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64),
                .alignment = ONE(int64_t, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64),
                .rank = attribute_count(d, CUDNN_ATTR_TENSOR_DIMENSIONS),
                .type = ONE(cudnnDataType_t, d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE),
                .is_virtual = ONE(bool, d, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN),
                .by_value = ONE(bool, d, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN)};
    for (int i = 0; i < c->tensor_count; i++)
        if (c->tensors[i].id == t.id)
            return i;
    REQUIRE(t.rank >= 4 && t.rank <= MAX_RANK && c->tensor_count < MAX_TENSORS);
    read_integers(d, CUDNN_ATTR_TENSOR_DIMENSIONS, t.rank, 1, t.sizes);
    read_integers(d, CUDNN_ATTR_TENSOR_STRIDES, t.rank, 1, t.strides);
    REQUIRE(!t.by_value || (tensor_elements(&t) == 1 && t.type == CUDNN_DATA_FLOAT));
    REQUIRE(t.is_virtual || t.type == CUDNN_DATA_FLOAT || t.type == CUDNN_DATA_BFLOAT16);
    c->tensors[c->tensor_count] = t;
    return c->tensor_count++;
}

/* The names of fewer than three inputs are followed by 0, which no operation has. */
static operation read_ports(computation *c, const bag *of, cudnnBackendAttributeName_t output,
                            const cudnnBackendAttributeName_t names[3]) {
    operation o = {.kind = of->type};
    for (; o.input_count < 3 && attribute_count(of, names[o.input_count]); o.input_count++) {
        o.inputs[o.input_count] = read_tensor(c, of, names[o.input_count]);
        const tensor *input = &c->tensors[o.inputs[o.input_count]];
        REQUIRE(!input->is_virtual || input->is_written);
    }
    o.output = read_tensor(c, of, output);
    REQUIRE(o.input_count > 0 && !c->tensors[o.output].is_written);
    c->tensors[o.output].is_written = true;
    return o;
}

#define PORTS(output, ...) read_ports(c, of, output, (cudnnBackendAttributeName_t[3]){__VA_ARGS__})

static void require_float32(const bag *how, cudnnBackendAttributeName_t name) {
    REQUIRE(ONE(cudnnDataType_t, how, name, CUDNN_TYPE_DATA_TYPE) == CUDNN_DATA_FLOAT);
}

static operation read_pointwise(computation *c, const bag *of) {
    const bag *how = part_of(of, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
                             CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    operation o = PORTS(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                        CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    o.mode = ONE(int, how, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE);
    if (o.mode == CUDNN_POINTWISE_GEN_INDEX)
        o.axis = ONE(int64_t, how, CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64);
    for (int i = 0; i < o.input_count; i++) {
        const int64_t *sizes = c->tensors[o.inputs[i]].sizes;
        for (int axis = 0; axis < 4; axis++)
            REQUIRE(sizes[axis] == 1 || sizes[axis] == c->tensors[o.output].sizes[axis]);
    }
    return o;
}

/* Neighbouring heads of the left factor may share one of the right. */
static operation read_matmul(computation *c, const bag *of) {
    require_float32(part_of(of, CUDNN_ATTR_OPERATION_MATMUL_DESC, CUDNN_BACKEND_MATMUL_DESCRIPTOR),
                    CUDNN_ATTR_MATMUL_COMP_TYPE);
    operation o = PORTS(CUDNN_ATTR_OPERATION_MATMUL_CDESC, CUDNN_ATTR_OPERATION_MATMUL_ADESC,
                        CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    const int64_t *a = c->tensors[o.inputs[0]].sizes, *b = c->tensors[o.inputs[1]].sizes;
    const int64_t *made = c->tensors[o.output].sizes;
    REQUIRE(o.input_count == 2 && a[0] == b[0] && a[1] % b[1] == 0 && a[3] == b[2]);
    REQUIRE(made[0] == a[0] && made[1] == a[1] && made[2] == a[2] && made[3] == b[3]);
    return o;
}

static operation read_reduction(computation *c, const bag *of) {
    const bag *how =
        part_of(of, CUDNN_ATTR_OPERATION_REDUCTION_DESC, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    require_float32(how, CUDNN_ATTR_REDUCTION_COMP_TYPE);
    operation o = PORTS(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    o.mode = ONE(int, how, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE);
    REQUIRE(o.mode == CUDNN_REDUCE_TENSOR_ADD || o.mode == CUDNN_REDUCE_TENSOR_MAX);
    for (int axis = 0; axis < 4; axis++)
        REQUIRE(c->tensors[o.inputs[0]].sizes[axis] % c->tensors[o.output].sizes[axis] == 0);
    return o;
}

/* The only reshape that attention has is a transposed view. */
static operation read_reshape(computation *c, const bag *of) {
    operation o = PORTS(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, CUDNN_ATTR_OPERATION_RESHAPE_XDESC);
    const tensor *from = &c->tensors[o.inputs[0]], *to = &c->tensors[o.output];
    for (int axis = 0; axis < 4; axis++) {
        int source = axis < 2 ? axis : 5 - axis;
        REQUIRE(to->sizes[axis] == from->sizes[source] &&
                to->strides[axis] == from->strides[source]);
    }
    return o;
}

static void read_window(computation *c, const bag *how) {
    const tensor *x = &c->tensors[c->image], *w = &c->tensors[c->weights];
    const tensor *y = &c->tensors[c->result];
    int64_t axes = ONE(int64_t, how, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64);
    require_float32(how, CUDNN_ATTR_CONVOLUTION_COMP_TYPE);
    REQUIRE(ONE(int, how, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE) ==
            CUDNN_CROSS_CORRELATION);
    REQUIRE(x->rank == 2 + axes && w->rank == x->rank && y->rank == x->rank);
    read_integers(how, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, axes, 0, c->before);
    read_integers(how, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, axes, 0, c->after);
    read_integers(how, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, axes, 1, c->stride);
    read_integers(how, CUDNN_ATTR_CONVOLUTION_DILATIONS, axes, 1, c->dilation);
    REQUIRE(x->sizes[0] == y->sizes[0] && w->sizes[0] == y->sizes[1]);
    REQUIRE(x->sizes[1] % w->sizes[1] == 0 && w->sizes[0] % (x->sizes[1] / w->sizes[1]) == 0);
    for (int i = 0; i < axes; i++) {
        int64_t room = x->sizes[2 + i] + c->before[i] + c->after[i] -
                       (w->sizes[2 + i] - 1) * c->dilation[i] - 1;
        REQUIRE(room >= 0 && y->sizes[2 + i] == 1 + room / c->stride[i]);
    }
}

/* The names of each convolution's attributes follow one another: alpha, beta, the window, the
 * weights, the image and the result. */
static operation read_convolution(computation *c, const bag *of, cudnnBackendAttributeName_t alpha,
                                  const int *made) {
    REQUIRE(ONE(float, of, alpha, CUDNN_TYPE_FLOAT) == 1);
    REQUIRE(ONE(float, of, alpha + 1, CUDNN_TYPE_FLOAT) == 0);
    c->is_convolution = true;
    c->image = read_tensor(c, of, alpha + 4);
    c->weights = read_tensor(c, of, alpha + 3);
    c->result = read_tensor(c, of, alpha + 5);
    c->tensors[*made].is_written = true;
    read_window(c, part_of(of, alpha + 2, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR));
    return (operation){of->type, .output = *made};
}

static operation read_operation(computation *c, const bag *of) {
    switch (of->type) {
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        return read_pointwise(c, of);
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        return read_matmul(c, of);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        return read_reduction(c, of);
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
        return read_reshape(c, of);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        return read_convolution(c, of, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, &c->result);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        return read_convolution(c, of, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, &c->image);
    default:
        REQUIRE(of->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR);
        return read_convolution(c, of, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                                &c->weights);
    }
}

static bool is_channels_last(const tensor *t) {
    int64_t stride = t->sizes[1];
    for (int64_t axis = t->rank - 1; axis >= 2; stride *= t->sizes[axis--])
        if (t->strides[axis] != stride)
            return false;
    return t->strides[1] == 1 && t->strides[0] == stride;
}

/* The real attention takes a graph that breaks these rules, and then gives wrong numbers. */
static void require_attention_layout(const computation *c, const tensor *t) {
    bool is_factor = false;
    for (const operation *o = c->operations; o < c->operations + c->operation_count; o++)
        is_factor |= o->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR &&
                     (t == &c->tensors[o->inputs[0]] || t == &c->tensors[o->inputs[1]]);
    if (!is_factor && !(t->is_written && t->type == CUDNN_DATA_BFLOAT16)) {
        for (int64_t axis = 3, dense = 1; axis >= 0; dense *= t->sizes[axis--])
            REQUIRE(t->strides[axis] == dense || t->strides[axis] % 8 == 0);
        REQUIRE(t->sizes[3] > 1 || tensor_span_bytes(t) == (size_t)tensor_elements(t) * 4);
        return;
    }
    int inner = t->strides[3] == 1 ? 3 : 2;
    REQUIRE(t->type == CUDNN_DATA_BFLOAT16 && t->alignment >= 16);
    REQUIRE(t->strides[inner] == 1 && t->sizes[inner] % 8 == 0 && t->sizes[inner] <= 256);
    for (int axis = 0; axis < 4; axis++)
        REQUIRE(axis == inner || t->strides[axis] % 8 == 0);
}

void read_graph(const bag *graph, computation *c) {
    int64_t count = attribute_count(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    bag *const *all = required_attribute(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS,
                                         CUDNN_TYPE_BACKEND_DESCRIPTOR, count);
    REQUIRE(count <= MAX_OPERATIONS);
    for (; c->operation_count < count; c->operation_count++)
        c->operations[c->operation_count] = read_operation(c, all[c->operation_count]);
    REQUIRE(!c->is_convolution || count == 1);
    for (const tensor *t = c->tensors; t < c->tensors + c->tensor_count; t++) {
        if (c->is_convolution)
            REQUIRE(is_channels_last(t));
        else if (!t->is_virtual)
            require_attention_layout(c, t);
    }
}

/* The real one has no convolution of mixed types. It may have grouped ones of three axes, but
 * something must be refused here. */
bool is_supported(const computation *c) {
    const tensor *x = &c->tensors[c->image], *w = &c->tensors[c->weights];
    return !c->is_convolution || (x->type == w->type && x->type == c->tensors[c->result].type &&
                                  (x->rank == 4 || x->sizes[1] == w->sizes[1]));
}
