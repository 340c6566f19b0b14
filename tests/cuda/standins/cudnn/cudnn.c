/* cuDNN's graph API: engines, plans and launches. The engines that it recommends first for a
 * convolution are each unfit in a way of their own. */
#include "tests/cuda/standins/cudnn/standin.h"

#include <stdlib.h>
#include <string.h>

enum { NO_NOTE = -1, FLOAT_BITS = 23, TF32_BITS = 10, WORKSPACE_ALIGNMENT = 16 };

enum { LOSSY, GREEDY, UNBUILDABLE, ERRATIC, TENSOR_CORE, STRICT, ATTENTION, ENGINES };

static const struct {
    const char *use;
    int note, factor_bits;
} engines[ENGINES] = {
    [LOSSY] = {"cudnn-lossy", CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, 3},
    [GREEDY] = {"cudnn-greedy", NO_NOTE, FLOAT_BITS},
    [UNBUILDABLE] = {NULL, NO_NOTE, FLOAT_BITS},
    [ERRATIC] = {"cudnn-erratic", CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, FLOAT_BITS},
    [TENSOR_CORE] = {"cudnn-tensor-core", CUDNN_NUMERICAL_NOTE_TENSOR_CORE, TF32_BITS},
    [STRICT] = {"cudnn-strict", NO_NOTE, FLOAT_BITS},
    [ATTENTION] = {"cudnn-attention", CUDNN_NUMERICAL_NOTE_TENSOR_CORE, FLOAT_BITS},
};

struct cudnnContext {
    cudaStream_t stream;
};

size_t cudnnGetVersion(void) {
    return (size_t)standin_setting("STANDIN_CUDNN", CUDNN_VERSION);
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
    return status == CUDNN_STATUS_EXECUTION_FAILED ? "CUDNN_STATUS_EXECUTION_FAILED"
           : status == CUDNN_STATUS_NOT_SUPPORTED  ? "CUDNN_STATUS_NOT_SUPPORTED"
                                                   : "CUDNN_STATUS_INTERNAL_ERROR";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    REQUIRE(standin_current_gpu() >= 0);
    *handle = standin_copy(NULL, sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

static int64_t workspace_bytes(const bag *of) {
    const computation *c = of->computation;
    int64_t greed = (int64_t)standin_setting("STANDIN_GREED", 0) << 20;
    const tensor *image = &c->tensors[c->image];
    if (of->engine == GREEDY && standin_setting("STANDIN_PADS", 0))
        return (int64_t)tensor_span_bytes(image) / image->sizes[1] * 8;
    if (of->engine == GREEDY)
        return INT64_C(1) << 40;
    return of->engine == ATTENTION ? 256
                                   : greed + (int64_t)tensor_span_bytes(&c->tensors[c->result]);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    bag *self = descriptor;
    REQUIRE(!self->is_final);
    if (self->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
        required_attribute(self, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1);
        self->computation = self->own = standin_copy(NULL, sizeof *self->own);
        read_graph(self, self->own);
        standin_note_use("cudnn-graph");
    } else if (self->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
        self->computation = part_of(self, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
                                    CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                                ->computation;
    } else if (self->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        required_attribute(self, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1);
        const bag *chosen = part_of(self, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                                    CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
        self->computation = chosen->computation;
        self->engine = chosen->engine;
        if (self->engine == UNBUILDABLE)
            return CUDNN_STATUS_NOT_SUPPORTED;
        if (self->engine == ATTENTION)
            standin_note_use("cudnn-compiler");
        if (self->engine == ATTENTION && !standin_setting("STANDIN_COMPILES", 1))
            return CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED;
    }
    self->is_final = true;
    return CUDNN_STATUS_SUCCESS;
}

/* Fills a blank descriptor. */
static void give_engine(bag *to, cudnnBackendDescriptorType_t type, const bag *from, int engine) {
    REQUIRE(to->type == type && !to->is_final);
    *to = (bag){type, true, .computation = from->computation, .engine = engine};
}

static int64_t recommend(const bag *heuristic, int64_t most, bag **results) {
    const int *mode =
        required_attribute(heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1);
    bool is_fallback = *mode == CUDNN_HEUR_MODE_FALLBACK;
    int first = is_fallback ? STRICT : LOSSY, count = is_fallback ? 1 : STRICT;
    if (!heuristic->computation->is_convolution) {
        first = ATTENTION;
        count = !is_fallback;
    }
    count = is_supported(heuristic->computation) ? count : 0;
    for (int i = 0; i < count && i < most; i++)
        give_engine(results[i], CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, heuristic, first + i);
    return count;
}

static int64_t give_note(int note, int64_t most, int *notes) {
    if (note != NO_NOTE && most > 0)
        *notes = note;
    return note != NO_NOTE;
}

cudnnStatus_t cudnnBackendGetAttribute(void *const descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
    const bag *self = descriptor;
    REQUIRE(self->is_final && self->computation);
    *elementCount = 1;
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        *elementCount = recommend(self, requestedElementCount, arrayOfElements);
    } else if (attributeName == CUDNN_ATTR_ENGINECFG_ENGINE) {
        give_engine(*(bag **)arrayOfElements, CUDNN_BACKEND_ENGINE_DESCRIPTOR, self, self->engine);
    } else if (attributeName == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *elementCount =
            give_note(engines[self->engine].note, requestedElementCount, arrayOfElements);
    } else if (attributeName == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE) {
        int note = self->engine == ATTENTION ? CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION : NO_NOTE;
        *elementCount = give_note(note, requestedElementCount, arrayOfElements);
    } else {
        REQUIRE(attributeName == CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE ||
                attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
        REQUIRE(attributeType == CUDNN_TYPE_INT64 && requestedElementCount == 1);
        *(int64_t *)arrayOfElements = workspace_bytes(self);
    }
    return CUDNN_STATUS_SUCCESS;
}

typedef struct {
    computation computation;
    int engine;
    void *workspace;
    size_t workspace_bytes;
} launch;

static bool run(void *state) {
    const launch *self = state;
    memset(self->workspace, 0xff, self->workspace_bytes);
    computation c = self->computation;
    c.before[0] -= c.before[0] > 0 && standin_is_wrong("padding");
    compute(&c, standin_is_wrong("tf32") ? 10 : engines[self->engine].factor_bits);
    return true;
}

/* A scalar is read from the host now, and not when the stream gets to it. */
static void bind(launch *self, const bag *pack, tensor *t) {
    int64_t count = attribute_count(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const int64_t *ids =
        required_attribute(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count);
    void *const *pointers =
        required_attribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count);
    for (int64_t i = 0; i < count; i++)
        t->data = ids[i] == t->id ? pointers[i] : t->data;
    REQUIRE(t->is_virtual == !t->data && (uintptr_t)t->data % t->alignment == 0);
    if (t->is_virtual)
        return;
    REQUIRE(standin_on_device(t->data, tensor_span_bytes(t)) == !t->by_value);
    REQUIRE(standin_apart(t->data, tensor_span_bytes(t), self->workspace, self->workspace_bytes));
    if (t->by_value)
        t->value = *(const float *)t->data;
}

/* Outputs may be interleaved with one another, as packed gradients are, but not with an input. */
static void require_inputs_apart(const computation *c, const tensor *output) {
    for (const tensor *t = c->tensors; t < c->tensors + c->tensor_count; t++)
        REQUIRE(t->is_written || standin_apart(t->data, tensor_span_bytes(t), output->data,
                                               tensor_span_bytes(output)));
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    const bag *plan = executionPlan, *pack = variantPack;
    REQUIRE(plan->is_final && plan->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    REQUIRE(pack->is_final && pack->type == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    REQUIRE(handle->stream);
    void *const *workspace =
        required_attribute(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1);
    launch self = {*plan->computation, plan->engine, *workspace, (size_t)workspace_bytes(plan)};
    REQUIRE(standin_on_device(self.workspace, self.workspace_bytes));
    REQUIRE((uintptr_t)self.workspace % WORKSPACE_ALIGNMENT == 0);
    computation *c = &self.computation;
    for (tensor *t = c->tensors; t < c->tensors + c->tensor_count; t++)
        bind(&self, pack, t);
    for (const tensor *t = c->tensors; t < c->tensors + c->tensor_count; t++)
        if (t->is_written && !t->is_virtual)
            require_inputs_apart(c, t);
    /* Its sums are in any order, which only a weight's gradient can bear. */
    REQUIRE(self.engine != ERRATIC || c->tensors[c->weights].is_written);
    standin_note_use("cudnn");
    standin_note_use(engines[self.engine].use);
    if (standin_is_dry())
        return CUDNN_STATUS_SUCCESS;
    return standin_enqueue(handle->stream, run, &self, sizeof self) == cudaSuccess
               ? CUDNN_STATUS_SUCCESS
               : CUDNN_STATUS_EXECUTION_FAILED;
}
