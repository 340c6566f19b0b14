/* The state of one import, and its steps. In order: link the names (scope.c), add the inputs
 * (inputs.c) and the initializers (parameters.c), and lower each node (lowering/). */
#pragma once

#include "core/base/map.h"
#include "kernels/reference/evaluate.h"
#include "suite/onnx/format/model.h"
#include "suite/onnx/options.h"
#include "suite/onnx/report.h"

enum { ST_ONNX_MAX_NESTING = 32 };

typedef struct st_onnx_step st_onnx_step;
typedef struct st_onnx_callee st_onnx_callee;
typedef ST_LIST(st_onnx_step *) st_onnx_steps;

/* What a name in the model stands for. Once lowered, it is a tensor or a sequence of them. */
typedef struct st_onnx_value {
    const char *name;
    st_onnx_step *producer;            /* NULL for an input or initializer */
    const st_onnx_tensor *initializer; /* may be NULL */
    const st_onnx_info *notes;         /* dynamo's; may be NULL */
    bool needed;                       /* by the model's output */
    bool used_as_weight, is_added;     /* itself, or after being rearranged */
    int32_t reader_count;              /* counted only where training is restored */
    st_tensor *tensor;
    bool is_sequence;
    st_tensor **items;
    int item_count, item_capacity;
    bool is_nothing;                /* an optional value without an element */
    struct st_onnx_value *instance; /* itself, or what it stands for in this run of its body */
} st_onnx_value;

/* What a node did in training, where only the exporter's notes say so. */
typedef struct {
    bool stops_gradient;
    bool has_padding_row; /* of an embedding: a row that gets no gradient */
    double padding_row;
    bool trains;     /* a dropout or a batch norm is in training mode */
    double momentum; /* of that batch norm, as PyTorch counts it */
} st_onnx_restored;

/* A node with its names resolved. An input or output that is left out is NULL. */
struct st_onnx_step {
    st_onnx_node *node;
    int32_t index;    /* in its graph in the file */
    int32_t position; /* the same, but each copy of a body's node has its own, beyond the main
                         graph's */
    st_onnx_value **inputs, **outputs;
    ST_LIST(st_onnx_value *) captures; /* what its subgraphs use of its own graph */
    st_onnx_restored restored;
};

/* The names and nodes of one ONNX graph: the main one, a subgraph or a function's. */
typedef struct st_onnx_scope {
    st_onnx_graph *graph;
    st_map values;
    /* In an order that can run. The main graph keeps those that `output` depends on, and in the
     * end has all that were lowered. */
    st_onnx_steps steps;
    st_onnx_value **inputs, **initializers, **outputs; /* as `graph` lists them */
    st_onnx_value *output; /* of the main graph: the one that is imported */
} st_onnx_scope;

/* Where the nodes that are being lowered stand. In the main graph, the texts are "". */
typedef struct {
    int depth;
    int64_t opset;
    const char *name, *module; /* of the enclosing node; the latter is this run's alone */
    const char *own_module;    /* as the file has it */
    const st_onnx_attributes *arguments, *defaults; /* of the enclosing function; else NULL */
} st_onnx_frame;

typedef struct {
    st_pool *pool; /* released when the import ends */
    st_onnx_file *file;
    st_onnx_model *model;
    st_onnx_scope scope;
    st_graph *graph;
    const char *path; /* the file's, living in the graph */
    st_evaluator *evaluator;
    st_onnx_frame frame;
    st_onnx_steps lowered; /* so far, with the copies of bodies' nodes */
    st_map functions, module_uses;
    int64_t unrolled_nodes, unrolled_items, counted_tensors;
    int32_t copy_count, renamed_count;
    ST_LIST(const st_tensor *) decisions; /* of branches and loops */
    bool marks_parameters; /* whether the exporter says which initializers are trained */
    st_map modules;        /* for `st_onnx_module`: the paths that are known to be modules */
    st_map weighted_modules;
    st_map external_locations; /* of the files that follow */
    st_texts external_files;
} st_onnx_importer;

st_status st_onnx_check_opset(int64_t opset, st_error *error);

/* Links a graph and its subgraphs. Refuses undefined and duplicate names, and cycles. */
st_status st_onnx_link(st_onnx_importer *importer, st_onnx_graph *graph, st_onnx_scope *scope,
                       st_error *error);

/* Keeps the steps that give a needed value, and marks what those need. */
void st_onnx_prune(st_onnx_steps *steps);

/* Call the first once. The second is NULL if the node calls no local function. */
st_status st_onnx_note_functions(st_onnx_importer *importer, st_error *error);
st_onnx_callee *st_onnx_find_function(const st_onnx_importer *importer, const st_onnx_node *node);

/* How often a module path has been counted before; -1 when memory runs out. */
int64_t st_onnx_count_use(st_onnx_importer *importer, const char *path);

/* Refuses a branch or loop that a trained weight decided. Call it once the output is known. */
st_status st_onnx_check_decisions(st_onnx_importer *importer, st_error *error);

/* Puts the node's name and operator in front of the message, and returns its status. */
st_status st_onnx_blame(const st_onnx_step *step, st_error *error);

st_status st_onnx_add_inputs(st_onnx_importer *importer, const st_onnx_options *options,
                             st_error *error);
st_status st_onnx_add_initializers(st_onnx_importer *importer, st_error *error);
/* Freezes the parameters that the file marks so. Until then they count as trained, so that
 * --freeze can thaw them into the very graph that an unmarked file gives. */
void st_onnx_freeze_marked(st_onnx_importer *importer);

/* Sets each step's `restored`. Call it before they are lowered. */
void st_onnx_restore_training(st_onnx_importer *importer);

/* Lists every operator that is needed and not supported. */
st_status st_onnx_check_operators(st_onnx_importer *importer, const st_onnx_steps *steps,
                                  st_error *error);
st_status st_onnx_lower(st_onnx_importer *importer, st_onnx_step *step, st_error *error);

/* Lists what is trained only because the exporter could not say otherwise. */
st_status st_onnx_list_doubts(st_onnx_importer *importer, st_onnx_report *report, st_error *error);

/* The dotted path of a node's module, in the graph's pool; NULL when memory runs out. Call the
 * first once, and then the second for the nodes in their order. */
st_status st_onnx_note_modules(st_onnx_importer *importer, st_error *error);
const char *st_onnx_module(st_onnx_importer *importer, const st_onnx_node *node);
