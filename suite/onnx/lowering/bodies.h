/* Unrolls the subgraphs of ONNX's If, Loop and Scan, and inlines a model's local functions. Such a
 * body has its names resolved once, and each run of it lowers copies of its nodes, so that the
 * graph that results has no control flow. */
#pragma once

#include "suite/onnx/lowering/call.h"

enum { ST_ONNX_MAX_TRIPS = 1 << 14, ST_ONNX_MAX_UNROLLED_NODES = 1 << 17 };

/* A graph attribute that must have so many inputs and outputs. NULL on failure. */
st_onnx_scope *st_onnx_body(st_onnx_call *call, const char *name, int inputs, int outputs);

/* The module path under which a loop's trips are numbered, which no other loop has. */
const char *st_onnx_loop_module(st_onnx_call *call);

typedef struct {
    st_onnx_scope *body;
    st_onnx_value *const *inputs; /* one for each of the body's; NULL where left out */
    /* One for each of the body's. Those that are `needed` are given what they hold. */
    st_onnx_value *outputs;
    const char *loop_module; /* NULL if this is no trip of a loop */
    int64_t trip;
} st_onnx_run;

/* False on failure, which sticks in the graph. */
bool st_onnx_run_body(st_onnx_call *call, const st_onnx_run *run);

/* Runs a body whose outputs are the node's own. */
void st_onnx_run_in_place(st_onnx_call *call, st_onnx_scope *body, st_onnx_value *const *inputs);

/* Counts work that a small file can repeat many times against the limit of unrolled nodes. */
bool st_onnx_spend(st_onnx_call *call, int64_t nodes, int64_t items);

/* Copies the tensor or sequence that `from` holds. */
void st_onnx_assign(st_onnx_value *to, const st_onnx_value *from);

/* A value that holds `tensor`. NULL on failure. */
st_onnx_value *st_onnx_hold(st_onnx_call *call, const char *name, st_tensor *tensor);

/* The single number that decides a branch or a loop; 0 on failure. */
double st_onnx_decide(st_onnx_call *call, const st_onnx_value *value, const char *what);

/* The lowering of a call to a local function (functions.c). */
st_onnx_lowering st_onnx_inline;

/* Replaces a node's references to the attributes of the function that it is in. */
void st_onnx_resolve_attributes(st_onnx_call *call, st_onnx_node *node);
