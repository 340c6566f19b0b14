/* A lowering is the function that turns one ONNX operator into our own operations. This is what it
 * sees: one node, its operands and attributes, and the graph to add to.
 *
 * Errors stick in the graph ("core/graph.h"), and these functions then return something harmless,
 * so a lowering checks only where it would otherwise go out of bounds. An attribute that the
 * lowering does not read is refused, and so is an output that is needed and not given. */
#pragma once

#include "core/build.h"
#include "core/text/names.h"
#include "suite/onnx/importer.h"

typedef struct {
    st_onnx_importer *importer;
    st_graph *graph;
    const st_onnx_step *step;
    int64_t opset;
    const char *own_module; /* as the file has it, without the calls and trips that lead to it */
    st_op op;               /* from the operator's row, for lowerings that serve several */
    int input_count, output_count;
    st_tensor **inputs; /* NULL where left out, up to the most that the operator takes */
} st_onnx_call;

/* Returns output 0; or NULL, having given every output by `st_onnx_give` or as a sequence. */
typedef st_tensor *st_onnx_lowering(st_onnx_call *call);

/* Fails as bad input, and returns the placeholder. */
#define ST_REFUSE(call, ...) st_graph_fail((call)->graph, ST_BAD_INPUT, __VA_ARGS__)

bool st_onnx_failed(const st_onnx_call *call);

/* Makes the failure of a call that filled `error` stick. True if there was none. */
bool st_onnx_succeeds(st_onnx_call *call, st_status status, const st_error *error);

/* Zeroed memory that lasts for the import; NULL, having failed, if there is none. */
void *st_onnx_scratch(st_onnx_call *call, int64_t count, size_t size);

bool st_onnx_needs(const st_onnx_call *call, int output);
void st_onnx_give(st_onnx_call *call, int output, st_tensor *tensor);

/* Attributes. The first is NULL if the node has none of that name. */
const st_onnx_attribute *st_onnx_find(st_onnx_call *call, const char *name,
                                      st_onnx_attribute_type type);
int64_t st_onnx_integer(st_onnx_call *call, const char *name, int64_t fallback);
int64_t st_onnx_required(st_onnx_call *call, const char *name);
bool st_onnx_flag(st_onnx_call *call, const char *name, bool fallback);
double st_onnx_real(st_onnx_call *call, const char *name, double fallback);
/* The index of a text among the choices, of which the first is the default. */
int st_onnx_choice(st_onnx_call *call, const char *name, const char *const *choices, int count);

typedef struct {
    bool given;
    int64_t count;
    const int64_t *items;
} st_onnx_list;

/* Works out an input that must be known before the model runs. NULL on failure. */
const void *st_onnx_evaluate(st_onnx_call *call, int input, const char *what);
/* The same for a single number. */
double st_onnx_number(st_onnx_call *call, int input, const char *what, double fallback);
/* Integers from that input, if the node has it, or else from the attribute, as in older opsets.
 * `input` is ST_ONNX_NO_INPUT where there is only the attribute. */
enum { ST_ONNX_NO_INPUT = -1 };
st_onnx_list st_onnx_integers_of(st_onnx_call *call, int input, const char *name);

/* These check what they convert. Axes may count from the end. */
int st_onnx_axis_in(st_onnx_call *call, int64_t axis, int rank);
int64_t st_onnx_axes_in(st_onnx_call *call, st_onnx_list axes, int rank); /* bit i is axis i */
st_shape st_onnx_shape_of(st_onnx_call *call, st_onnx_list sizes);

/* Whether `x` is a small constant, or a view of one, whose elements all equal `value`. */
bool st_onnx_is_filled(const st_tensor *x, double value);

/* Views `x` with axes [first, end) merged into one. */
st_tensor *st_onnx_merge_axes(st_graph *graph, st_tensor *x, int first, int end);
/* Views `x` with `axis` split into [outer, the rest]. */
st_tensor *st_onnx_split_axis(st_onnx_call *call, st_tensor *x, int axis, int64_t outer);
/* Views a vector as [n, 1, ...], with so many axes after its own. */
st_tensor *st_onnx_upright(st_graph *graph, st_tensor *vector, int trailing_axes);

/* x * factor and x + bias, with no node where that changes nothing. `bias` may be NULL. */
st_tensor *st_onnx_scaled(st_graph *graph, st_tensor *x, double factor);
st_tensor *st_onnx_biased(st_onnx_call *call, st_tensor *x, st_tensor *bias);
