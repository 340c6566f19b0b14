/* cuDNN's descriptors, as bags of attributes. */
#include "tests/cuda/standins/cudnn/standin.h"

#include <stdlib.h>

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
    *descriptor = standin_copy(&(bag){.type = descriptorType}, sizeof(bag));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    bag *self = descriptor;
    for (int i = 0; i < self->attribute_count; i++)
        free(self->attributes[i].values);
    free(self->own);
    free(self);
    return CUDNN_STATUS_SUCCESS;
}

static size_t value_bytes(cudnnBackendAttributeType_t type) {
    bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ||
                   type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR ||
                   type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    return is_wide ? 8 : type == CUDNN_TYPE_BOOLEAN ? sizeof(bool) : 4;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
    bag *self = descriptor;
    REQUIRE(!self->is_final && self->attribute_count < MAX_ATTRIBUTES && elementCount > 0);
    for (int64_t i = 0; attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < elementCount; i++)
        REQUIRE(((bag *const *)arrayOfElements)[i]->is_final);
    self->attributes[self->attribute_count++] =
        (attribute){attributeName, attributeType, elementCount,
                    standin_copy(arrayOfElements, elementCount * value_bytes(attributeType))};
    return CUDNN_STATUS_SUCCESS;
}

static const attribute *find(const bag *of, cudnnBackendAttributeName_t name) {
    for (int i = 0; i < of->attribute_count; i++)
        if (of->attributes[i].name == name)
            return &of->attributes[i];
    return NULL;
}

const void *attribute_of(const bag *of, cudnnBackendAttributeName_t name,
                         cudnnBackendAttributeType_t type, int64_t count) {
    const attribute *found = find(of, name);
    REQUIRE(!found || (found->type == type && found->count == count));
    return found ? found->values : NULL;
}

const void *required_attribute(const bag *of, cudnnBackendAttributeName_t name,
                               cudnnBackendAttributeType_t type, int64_t count) {
    const void *values = attribute_of(of, name, type, count);
    REQUIRE(values);
    return values;
}

int64_t attribute_count(const bag *of, cudnnBackendAttributeName_t name) {
    const attribute *found = find(of, name);
    return found ? found->count : 0;
}

const bag *part_of(const bag *of, cudnnBackendAttributeName_t name,
                   cudnnBackendDescriptorType_t type) {
    bag *const *part = required_attribute(of, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1);
    REQUIRE((*part)->type == type);
    return *part;
}
