/* cuDNN's backend API, in which every object is a descriptor with attributes. */
#pragma once

#include "core/base/pool.h"
#include "kernels/cuda/cudnn/graph.h"

/* Descriptors that are destroyed together. The first failure sticks in `result`, and makes every
 * later call here do nothing. Start with `{0}`. */
typedef struct {
    st_pool pool;
    ST_LIST(cudnnBackendDescriptor_t) made;
    cudnnStatus_t result;
} st_descriptors;

typedef struct {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count; /* with 0, it is left unset */
    const void *values;
} st_cudnn_attribute;

/* One that cuDNN will fill in. */
cudnnBackendDescriptor_t st_descriptor_blank(st_descriptors *all,
                                             cudnnBackendDescriptorType_t type);

/* A finalized one. */
cudnnBackendDescriptor_t st_descriptor_make(st_descriptors *all, cudnnBackendDescriptorType_t type,
                                            const st_cudnn_attribute *attributes, int count);
#define ST_DESCRIPTOR(all, type, ...)                                                              \
    st_descriptor_make(all, type, (st_cudnn_attribute[]){__VA_ARGS__},                             \
                       ST_COUNT(((st_cudnn_attribute[]){__VA_ARGS__})))

/* Reads up to `most` values, and returns how many the attribute has. */
int64_t st_descriptor_get(st_descriptors *all, cudnnBackendDescriptor_t descriptor,
                          cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                          int64_t most, void *values);

/* The graph as an operation graph. Its tensors' unique ids are their ids. */
cudnnBackendDescriptor_t st_descriptor_of_graph(st_descriptors *all, cudnnHandle_t handle,
                                                const st_cudnn_graph *graph);

void st_descriptors_release(st_descriptors *all);
