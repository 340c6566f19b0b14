/* An ONNX model as its file has it, less the tensors' data and the subgraphs, of which only the
 * place is noted. Nothing is checked yet but the encoding. Every text is printable, and one that
 * the file lacks is "" unless said otherwise. */
#pragma once

#include "suite/onnx/format/file.h"

enum { ST_ONNX_MAX_NODES = 1 << 20, ST_ONNX_MAX_TEXT_BYTES = 1 << 26 };

typedef ST_LIST(int64_t) st_onnx_integers;
typedef ST_LIST(float) st_onnx_floats;

typedef struct {
    const char *name;
    int64_t type; /* a TensorProto.DataType */
    st_onnx_integers dims;
    bool is_raw;
    st_onnx_span raw;     /* raw_data */
    st_onnx_spans pieces; /* of the whole message, for "suite/onnx/format/lists.h" */
    int64_t walked_bytes; /* of these, in finding its list */
    bool external;
    const char *location, *offset, *length; /* of external data; NULL if not given */
} st_onnx_tensor;

/* AttributeProto.AttributeType */
typedef enum {
    ST_ONNX_FLOAT = 1,
    ST_ONNX_INTEGER = 2,
    ST_ONNX_TEXT = 3,
    ST_ONNX_TENSOR = 4,
    ST_ONNX_GRAPH = 5,
    ST_ONNX_FLOATS = 6,
    ST_ONNX_INTEGERS = 7,
    ST_ONNX_TEXTS = 8,
    ST_ONNX_TYPE = 13,
    ST_ONNX_LAST_TYPE = 14,
} st_onnx_attribute_type;

typedef struct {
    const char *name;
    int64_t type;
    float real;
    int64_t integer;
    const char *text;
    st_onnx_tensor *tensor; /* may be NULL */
    st_onnx_spans graph;    /* for `st_onnx_read_graph` */
    st_onnx_floats floats;
    st_onnx_integers integers;
    st_texts texts;
    const char *reference;      /* to an attribute of the enclosing function; may be NULL */
    struct st_onnx_scope *body; /* `graph`, once it is linked */
    bool understood;            /* set by the lowering that reads it */
} st_onnx_attribute;

typedef ST_LIST(st_onnx_attribute) st_onnx_attributes;

typedef struct {
    const char *name, *op_type, *domain;
    st_texts inputs, outputs;
    st_onnx_attributes attributes;
    const char *overload; /* may be NULL */
    const char *scopes;   /* dynamo's list of the modules around it; may be NULL */
    const char *trace;    /* the operation that dynamo made it from; may be NULL */
} st_onnx_node;

typedef struct {
    int64_t size; /* negative if dynamic */
    const char *name;
} st_onnx_axis;

typedef struct {
    const char *name;
    int64_t type; /* of the elements; 0 if it is no tensor */
    bool has_shape;
    ST_LIST(st_onnx_axis) axes;
    const char *kind, *folded_from; /* dynamo's notes on an initializer; may be NULL */
    const char *requires_grad;      /* the note of steptune.torch.export; may be NULL */
} st_onnx_info;

typedef ST_LIST(st_onnx_info) st_onnx_infos;

typedef struct {
    ST_LIST(st_onnx_node) nodes;
    ST_LIST(st_onnx_tensor) initializers;
    st_onnx_infos inputs, outputs, others;
    const char *signature; /* dynamo's list of parameters and buffers; may be NULL */
} st_onnx_graph;

typedef struct {
    const char *name, *domain, *overload;
    int64_t opset; /* of the default domain; 0 if it names none */
    st_onnx_graph graph;
    st_onnx_attributes defaults;
} st_onnx_function;

typedef struct {
    int64_t opset;        /* of the default domain */
    const char *producer; /* the program that wrote it; may be NULL */
    st_onnx_graph graph;
    ST_LIST(st_onnx_function) functions;
} st_onnx_model;

st_status st_onnx_read_model(st_pool *pool, st_onnx_file *file, st_onnx_model *model,
                             st_error *error);

/* These decode the message that fills those parts of the file. */
st_status st_onnx_read_graph(st_pool *pool, st_onnx_file *file, const st_onnx_spans *pieces,
                             st_onnx_graph *graph, st_error *error);
st_status st_onnx_read_tensor(st_pool *pool, st_onnx_file *file, st_onnx_span span,
                              st_onnx_tensor *tensor, st_error *error);

bool st_onnx_is_default_domain(const char *domain);
