/* What the files of cuDNN's stand-in share. It runs whatever graph it is given, one operation at a
 * time, and knows nothing of how the device makes its graphs. */
#pragma once

#include "tests/cuda/standins/standin.h"

#include <cudnn.h>
#include <stdint.h>

enum { MAX_RANK = 5, MAX_TENSORS = 64, MAX_OPERATIONS = 48, MAX_ATTRIBUTES = 8 };

/* descriptors.c */

typedef struct {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    void *values;
} attribute;

typedef struct {
    cudnnBackendDescriptorType_t type;
    bool is_final;
    int attribute_count;
    attribute attributes[MAX_ATTRIBUTES];
    /* Of an engine, its configuration, or a plan. */
    const struct computation *computation;
    int engine;
    struct computation *own; /* of an operation graph */
} bag;                       /* a descriptor */

/* NULL if it is not set. Otherwise it must have that type and count. */
const void *attribute_of(const bag *of, cudnnBackendAttributeName_t name,
                         cudnnBackendAttributeType_t type, int64_t count);
const void *required_attribute(const bag *of, cudnnBackendAttributeName_t name,
                               cudnnBackendAttributeType_t type, int64_t count);
int64_t attribute_count(const bag *of, cudnnBackendAttributeName_t name);
const bag *part_of(const bag *of, cudnnBackendAttributeName_t name,
                   cudnnBackendDescriptorType_t type);

/* graphs.c */

typedef struct {
    int64_t id, alignment, rank, sizes[MAX_RANK], strides[MAX_RANK];
    cudnnDataType_t type;
    bool is_virtual, by_value, is_written;
    void *data;  /* once it is launched */
    float value; /* likewise */
} tensor;

typedef struct {
    cudnnBackendDescriptorType_t kind;
    int input_count, inputs[3], output; /* places among the tensors */
    int mode;
    int64_t axis;
} operation;

typedef struct computation {
    int tensor_count, operation_count;
    tensor tensors[MAX_TENSORS];
    operation operations[MAX_OPERATIONS];
    bool is_convolution;
    int image, weights, result;
    int64_t before[3], after[3], stride[3], dilation[3];
} computation;

/* Aborts if the graph is ill formed. */
void read_graph(const bag *graph, computation *c);
bool is_supported(const computation *c);
int64_t tensor_elements(const tensor *t);
size_t tensor_span_bytes(const tensor *t);

/* arithmetic.c. A convolution keeps so many bits of its factors' fractions. */
void compute(const computation *c, int factor_bits);
