/* The graph: tensors with static shapes, and nodes in an order in which they can run.
 *
 * A graph only grows, and owns its tensors and nodes, whose addresses never change. Errors stick:
 * the first is kept in `error`, and from then on every call adds nothing and returns a harmless
 * scalar, never NULL. So build freely, and ask `st_graph_status` at the end. */
#pragma once

#include "core/base/pool.h"
#include "core/ops.h"

/* The three execution steps, to which time is charged. */
typedef enum { ST_FORWARD, ST_BACKWARD, ST_OPTIMIZER, ST_PHASE_COUNT } st_phase;

const char *st_phase_name(st_phase phase);

/* In any letter case, and also as fwd, bwd, backprop, optim and step. */
st_status st_phase_parse(const char *text, st_phase *phase, st_error *error);

typedef enum {
    ST_ROLE_COMPUTED, /* a node's output; all others are leaves */
    ST_ROLE_INPUT,    /* written before each step, like the next two */
    ST_ROLE_TARGET,
    ST_ROLE_CLOCK,
    ST_ROLE_PARAMETER, /* trained */
    ST_ROLE_CONSTANT,
    ST_ROLE_STATE,           /* updated but not trained: running statistics */
    ST_ROLE_OPTIMIZER_STATE, /* starts as zeros */
    ST_ROLE_FROZEN, /* a weight that is not trained; unlike a constant, it is never folded */
} st_role;

/* Where a leaf's first contents come from, so that weights stay in their file, or ungenerated,
 * until they are read into an arena. Embed it as the first member of a larger struct. */
typedef struct st_source {
    /* Writes elements [first, first + count), in row-major order and the tensor's type. */
    st_status (*read)(const struct st_source *source, int64_t first, int64_t count, void *elements,
                      st_error *error);
} st_source;

typedef struct st_node st_node;

typedef struct st_tensor {
    int32_t id; /* its index in the graph, for side tables */
    st_dtype dtype;
    st_shape shape;
    st_role role;
    st_node *producer;          /* NULL for a leaf */
    const char *name;           /* of an input or initializer; else NULL */
    const char *source_name;    /* in the model's source code, where known and different */
    const void *value;          /* a leaf's contents, if they are in memory; else see `source` */
    const st_source *source;    /* with neither, a leaf starts as zeros */
    const st_source *mask;      /* of a pruned parameter: a bool for each element, true if kept */
    struct st_tensor *gradient; /* of the loss: set by autodiff, wherever one arrives */
} st_tensor;

/* What a new node is told of where it comes from. The texts must outlive the graph. */
typedef struct {
    st_phase phase;
    const char *name;   /* of the source model's node; "" if there is none */
    const char *module; /* its module's path, as in "blocks.0.attention"; "" if unknown */
} st_origin;

struct st_node {
    int32_t id;
    st_op op;
    st_origin origin;
    int input_count, output_count;
    st_tensor **inputs;
    st_tensor *outputs[ST_MAX_OUTPUTS];
    st_attributes attributes;
    double flops;
};

typedef struct {
    st_pool pool;      /* for anything that should live as long as the graph */
    st_pool structure; /* the tensors, the nodes and their lists */
    ST_LIST(st_tensor *) tensors;
    ST_LIST(st_node *) nodes;
    st_tensor *output; /* the model's */
    st_tensor *loss;   /* a scalar; NULL until autodiff adds it */
    st_tensor *clock;  /* NULL until `st_graph_clock` is called */
    st_origin origin;  /* given to the nodes that are added next */
    st_error error;
    st_tensor placeholder_tensor; /* what calls return after an error */
    st_node placeholder_node;
} st_graph;

st_status st_graph_create(st_graph **graph, st_error *error);
void st_graph_destroy(st_graph *graph);

/* The first error of building, if there was one. */
st_status st_graph_status(const st_graph *graph, st_error *error);

/* Records an error of the caller's own, unless there is one already. Returns the placeholder. */
st_tensor *st_graph_fail(st_graph *graph, st_status status, const char *format, ...) ST_PRINTF(3);

static inline st_tensor *st_graph_out_of_memory(st_graph *graph) {
    return st_graph_fail(graph, ST_NO_MEMORY, "out of memory");
}

/* Adds a leaf. The name, which may be NULL, is copied. */
st_tensor *st_graph_leaf(st_graph *graph, st_role role, st_dtype dtype, st_shape shape,
                         const char *name);

st_tensor *st_graph_clock(st_graph *graph);

/* Adds a node and its outputs, after checking it by the operation's shape rule. `attributes` and
 * `shape` are NULL where the operation takes none. "core/build.h" is the friendlier way.
 * A view or a copy is stored as its input is. Other floats start as float32, and only whoever has
 * just added the node may give them a narrower type. */
st_node *st_graph_add(st_graph *graph, st_op op, st_tensor *const *inputs, int input_count,
                      const st_attributes *attributes, const st_shape *shape);

/* The size of an axis, counted from the end if negative; 1 if there is no such axis. */
int64_t st_size(const st_tensor *tensor, int axis);
int64_t st_elements(const st_tensor *tensor);
int64_t st_bytes(const st_tensor *tensor);

/* Whether it is a parameter, trained or frozen. */
bool st_is_weight(const st_tensor *tensor);

/* Reads part of a leaf's first contents, from wherever they are. */
st_status st_tensor_read(const st_tensor *leaf, int64_t first, int64_t count, void *elements,
                         st_error *error);

st_op_kind st_node_kind(const st_node *node);
double st_node_flops(const st_node *node);

/* Of operations, attributes, shapes, edges and leaves' names; not of any tensor's contents. */
uint64_t st_graph_fingerprint(const st_graph *graph);
