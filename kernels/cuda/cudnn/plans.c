/* Choosing a graph's engine, building its plan, and launching that. */
#include "kernels/cuda/cudnn/plans.h"

#include "kernels/cuda/cudnn/descriptors.h"

#include <stdlib.h>

enum { MAX_NOTES = 32 }; /* later versions know more than our header does */
/* Earlier ones cannot tell an engine's workspace before it is built. The build checks that too, but
 * the module loads with any cuDNN 9. */
enum { LEAST_VERSION = 90200 };

typedef struct {
    cudnnBackendDescriptor_t configuration;
    int64_t workspace_bytes;
    bool compiles;
} engine;

typedef struct {
    st_cudnn_graph graph;
    st_descriptors described; /* the graph and its engines */
    ST_LIST(engine) engines;  /* those that will do, the best first */
    int64_t workspace_bytes;
    st_descriptors building;
    cudnnBackendDescriptor_t built; /* NULL until an engine has been built */
    cudnnStatus_t result;
} plan;

typedef struct st_cudnn {
    cudnnHandle_t handle;
    st_pool pool;
    st_map by_graph;
    ST_LIST(plan *) plans;
} st_cudnn;

typedef struct {
    const plan *plan;
    st_descriptors descriptors;
    cudnnBackendDescriptor_t addresses;
    _Alignas(ST_CUDNN_ALIGNMENT) float values[ST_CUDNN_MAX_TENSORS][ST_CUDNN_ALIGNMENT / 4];
} launch;

static st_status check(cudnnStatus_t result, const char *what, st_error *error) {
    if (result == CUDNN_STATUS_SUCCESS)
        return ST_OK;
    if (result == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
        result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
        return ST_FAIL(error, ST_NO_DEVICE_MEMORY, "cuDNN cannot %s: out of memory", what);
    return ST_FAIL(error, ST_FAILED, "cuDNN cannot %s: %s", what, cudnnGetErrorString(result));
}

st_status st_cudnn_create(st_cuda *cuda, st_error *error) {
    st_cudnn *self = cuda->cudnn = calloc(1, sizeof *self);
    if (!self)
        return ST_OUT_OF_MEMORY(error);
    size_t version = cudnnGetVersion();
    if (version < LEAST_VERSION)
        return ST_FAIL(error, ST_FAILED, "cuDNN is %zu.%zu, and steptune needs %d.%d or later",
                       version / 10000, version / 100 % 100, LEAST_VERSION / 10000,
                       LEAST_VERSION / 100 % 100);
    ST_TRY(check(cudnnCreate(&self->handle), "start", error));
    return check(cudnnSetStream(self->handle, cuda->stream), "take a stream", error);
}

void st_cudnn_destroy(st_cuda *cuda) {
    st_cudnn *self = cuda->cudnn;
    if (!self)
        return;
    for (int32_t i = 0; i < self->plans.count; i++) {
        st_descriptors_release(&self->plans.items[i]->building);
        st_descriptors_release(&self->plans.items[i]->described);
    }
    if (self->handle)
        cudnnDestroy(self->handle);
    st_pool_release(&self->pool);
    free(self);
}

/* As a set of bits. */
static uint64_t read_notes(st_descriptors *all, cudnnBackendDescriptor_t of,
                           cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type) {
    int32_t notes[MAX_NOTES];
    uint64_t bits = 0;
    int64_t count = st_descriptor_get(all, of, name, type, MAX_NOTES, notes);
    for (int64_t i = 0; i < count && i < MAX_NOTES; i++)
        bits |= notes[i] < 64 ? UINT64_C(1) << notes[i] : 0;
    return bits;
}

/* False if the engine will not do, or cannot say what it needs. */
static bool examine(const st_cudnn_graph *graph, engine *e) {
    st_descriptors all = {0};
    cudnnBackendDescriptor_t itself = st_descriptor_blank(&all, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    st_descriptor_get(&all, e->configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                      CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &itself);
    bool will_do =
        !(read_notes(&all, itself, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE) &
          graph->refused_notes);
    e->compiles =
        read_notes(&all, itself, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE) &
        1 << CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    if (will_do)
        st_descriptor_get(&all, e->configuration, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE,
                          CUDNN_TYPE_INT64, 1, &e->workspace_bytes);
    will_do &= all.result == CUDNN_STATUS_SUCCESS;
    st_descriptors_release(&all);
    return will_do;
}

static bool is_refusal(cudnnStatus_t result) {
    bool is_missing = result == CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING ||
                      result == CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
    return !is_missing && (CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED ||
                           CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_BAD_PARAM);
}

/* Adds those that one of cuDNN's heuristics recommends. */
static void add_engines(plan *p, cudnnBackendDescriptor_t graph, cudnnBackendHeurMode_t mode) {
    st_descriptors *all = &p->described;
    cudnnBackendDescriptor_t heuristic = ST_DESCRIPTOR(
        all, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
        {CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &graph},
        {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode});
    int64_t most = st_descriptor_get(all, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                     CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, NULL);
    cudnnBackendDescriptor_t *found = ST_NEW(&all->pool, cudnnBackendDescriptor_t, most);
    for (int64_t i = 0; found && i < most; i++)
        found[i] = st_descriptor_blank(all, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count = found && most > 0
                        ? st_descriptor_get(all, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                            CUDNN_TYPE_BACKEND_DESCRIPTOR, most, found)
                        : 0;
    bool has_memory = found;
    for (int64_t i = 0; i < count && i < most; i++) {
        engine e = {.configuration = found[i]};
        if (examine(&p->graph, &e))
            has_memory &= ST_PUSH(&all->pool, &p->engines, e);
    }
    if (!has_memory)
        all->result = CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    else if (is_refusal(all->result))
        all->result = CUDNN_STATUS_SUCCESS; /* another heuristic may know one */
}

/* Those that want more than the wish go last, the thriftiest first. */
static void order_engines(plan *p) {
    int64_t wish = p->graph.workspace_wish;
    engine *engines = p->engines.items;
    for (int32_t i = 1; wish > 0 && i < p->engines.count; i++) {
        engine moved = engines[i];
        int64_t bytes = moved.workspace_bytes > wish ? moved.workspace_bytes : wish;
        int32_t to = i;
        for (; to > 0 && engines[to - 1].workspace_bytes > bytes; to--)
            engines[to] = engines[to - 1];
        engines[to] = moved;
    }
}

/* An engine that is recommended may still fail here. */
static cudnnStatus_t build(const st_cudnn *self, plan *p, const engine *e) {
    int64_t bytes = 0;
    cudnnBackendDescriptor_t built =
        ST_DESCRIPTOR(&p->building, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                      {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &self->handle},
                      {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                       &e->configuration});
    st_descriptor_get(&p->building, built, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                      CUDNN_TYPE_INT64, 1, &bytes);
    cudnnStatus_t result =
        bytes > p->workspace_bytes ? CUDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT : p->building.result;
    if (result == CUDNN_STATUS_SUCCESS)
        p->built = built;
    else
        st_descriptors_release(&p->building);
    return result;
}

/* Settles the workspace by the first engine that builds, or that would have to be compiled. */
static cudnnStatus_t choose(const st_cudnn *self, plan *p) {
    cudnnBackendDescriptor_t graph = st_descriptor_of_graph(&p->described, self->handle, &p->graph);
    if (!graph)
        return p->described.result;
    add_engines(p, graph, CUDNN_HEUR_MODE_A);
    add_engines(p, graph, CUDNN_HEUR_MODE_FALLBACK);
    order_engines(p);
    cudnnStatus_t result = p->described.result ? p->described.result : CUDNN_STATUS_NOT_SUPPORTED;
    for (int32_t i = 0; i < p->engines.count && result != CUDNN_STATUS_SUCCESS; i++) {
        const engine *e = &p->engines.items[i];
        p->workspace_bytes = e->workspace_bytes;
        result = e->compiles ? CUDNN_STATUS_SUCCESS : build(self, p, e);
    }
    return result;
}

/* NULL when memory runs out. */
static plan *plan_for(st_cudnn *self, const st_cudnn_graph *graph) {
    plan *p = st_map_find(&self->by_graph, graph, sizeof *graph);
    if (p)
        return p;
    p = ST_NEW(&self->pool, plan, 1);
    if (!p || !ST_PUSH(&self->pool, &self->plans, p))
        return NULL;
    p->graph = *graph;
    p->result = choose(self, p);
    return st_map_store(&self->pool, &self->by_graph, &p->graph, sizeof *graph, p) ? p : NULL;
}

bool st_cudnn_takes(const st_cuda *cuda, const st_cudnn_graph *graph) {
    const plan *p = plan_for(cuda->cudnn, graph);
    return !p || !is_refusal(p->result);
}

int64_t st_cudnn_workspace_bytes(const st_cuda *cuda, const st_cudnn_graph *graph) {
    const plan *p = plan_for(cuda->cudnn, graph);
    return p && p->result == CUDNN_STATUS_SUCCESS ? p->workspace_bytes : 0;
}

/* Programs have been planned with this workspace by now, so a later engine must fit it. */
static st_status compile(const st_cudnn *self, plan *p, st_error *error) {
    ST_TRY(check(p->result, "list its engines", error));
    cudnnStatus_t result = CUDNN_STATUS_SUCCESS;
    for (int32_t i = 0; i < p->engines.count && !p->built; i++)
        if (p->engines.items[i].workspace_bytes <= p->workspace_bytes)
            result = build(self, p, &p->engines.items[i]);
    return check(result, "build a plan", error);
}

static st_status execute(const st_cuda_call *call, const void *state, st_error *error) {
    const launch *self = state;
    return check(cudnnBackendExecute(call->cuda->cudnn->handle, self->plan->built, self->addresses),
                 "launch its plan", error);
}

static void release(void *state) {
    st_descriptors_release(&((launch *)state)->descriptors);
}

static st_status bind(launch *self, void *const *addresses, void *workspace, st_error *error) {
    const st_cudnn_graph *graph = &self->plan->graph;
    int64_t ids[ST_CUDNN_MAX_TENSORS], count = 0;
    void *pointers[ST_CUDNN_MAX_TENSORS];
    for (st_cudnn_id id = 1; id <= graph->tensor_count; id++) {
        const st_cudnn_tensor *tensor = st_cudnn_tensor_at(graph, id);
        if (tensor->slot == ST_CUDNN_VIRTUAL)
            continue;
        self->values[count][0] = tensor->value;
        pointers[count] = tensor->slot >= 0 ? addresses[tensor->slot] : self->values[count];
        ids[count++] = id;
    }
    self->addresses =
        ST_DESCRIPTOR(&self->descriptors, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
                      {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids},
                      {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, pointers},
                      {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace});
    return check(self->descriptors.result, "take the operands' addresses", error);
}

st_status st_cudnn_add_launch(st_cuda_call *call, const st_cudnn_graph *graph,
                              void *const *addresses, void *workspace, st_error *error) {
    plan *p = plan_for(call->cuda->cudnn, graph);
    launch *self = ST_NEW(call->pool, launch, 1);
    if (!p || !self)
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(compile(call->cuda->cudnn, p, error));
    self->plan = p;
    st_status status = bind(self, addresses, workspace, error);
    if (status == ST_OK)
        status = st_cuda_add(
            call, (st_cuda_launch){.library = execute, .release = release, .state = self}, NULL,
            error);
    if (status != ST_OK)
        release(self);
    return status;
}
