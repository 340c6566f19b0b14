/* Decodes ONNX's messages. Each table has the fields that are used, under their numbers in
 * onnx.proto. Whatever may be large or nested without bound is only noted as a span. */
#include "suite/onnx/format/model.h"

#include "suite/onnx/format/wire.h"

#include <stdlib.h>
#include <string.h>

/* The rows of a table. */
#define BYTES(number, read, target)                                                                \
    { number, ST_WIRE_BYTES, read, target, false }
#define VARINT(number, read, target)                                                               \
    { number, ST_WIRE_VARINT, read, target, false }
#define INTEGER(number, target) VARINT(number, decode_integer, target)
#define INTEGERS(number, target)                                                                   \
    { number, ST_WIRE_VARINT, append_integer, target, true }
#define FLOAT(number, target)                                                                      \
    { number, ST_WIRE_FIXED32, decode_float, target, false }
#define FLOATS(number, target)                                                                     \
    { number, ST_WIRE_FIXED32, append_float, target, true }

static bool refuse(const st_wire *in, st_status status, const char *cause) {
    st_error_set(in->error, status, "%s", cause);
    return false;
}

static bool allocated(const st_wire *in, bool success) {
    return success || refuse(in, ST_NO_MEMORY, "out of memory");
}

static bool decode_span(const st_wire *in, st_wire_value value, void *target) {
    (void)in;
    *(st_onnx_span *)target = value.span;
    return true;
}

static bool append_piece(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_spans *pieces = target;
    return allocated(in, ST_PUSH(in->pool, pieces, value.span));
}

static bool decode_text(const st_wire *in, st_wire_value value, void *target) {
    const char **text = target;
    if (value.span.bytes > ST_ONNX_MAX_TEXT_BYTES)
        return refuse(in, ST_BAD_INPUT, "a text in it is longer than the limit of 64 MiB");
    char *raw = malloc(value.span.bytes + 1);
    if (!raw)
        return allocated(in, false);
    bool loaded = st_onnx_file_read(in->file, value.span, raw);
    if (loaded)
        *text = st_onnx_printable(in->pool, raw, value.span.bytes);
    free(raw);
    return loaded ? allocated(in, *text)
                  : st_wire_damaged(in, value.span.offset, "the file cannot be read there");
}

static bool append_text(const st_wire *in, st_wire_value value, void *target) {
    st_texts *texts = target;
    const char *text = NULL;
    return decode_text(in, value, &text) && allocated(in, ST_PUSH(in->pool, texts, text));
}

static bool decode_integer(const st_wire *in, st_wire_value value, void *target) {
    (void)in;
    *(int64_t *)target = (int64_t)value.bits;
    return true;
}

/* Of a field that onnx.proto declares as int32, only the low bits count. */
static bool decode_int32(const st_wire *in, st_wire_value value, void *target) {
    (void)in;
    *(int64_t *)target = (int32_t)value.bits;
    return true;
}

/* An enum keeps its value if the file gives one that it does not have. */
static bool decode_location(const st_wire *in, st_wire_value value, void *target) {
    (void)in;
    if ((uint32_t)value.bits <= 1)
        *(bool *)target = (uint32_t)value.bits == 1;
    return true;
}

static bool decode_attribute_type(const st_wire *in, st_wire_value value, void *target) {
    return (uint32_t)value.bits > ST_ONNX_LAST_TYPE || decode_int32(in, value, target);
}

static bool append_integer(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_integers *integers = target;
    return allocated(in, ST_PUSH(in->pool, integers, (int64_t)value.bits));
}

static bool decode_float(const st_wire *in, st_wire_value value, void *target) {
    (void)in;
    uint32_t bits = (uint32_t)value.bits;
    memcpy(target, &bits, sizeof bits);
    return true;
}

static bool append_float(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_floats *floats = target;
    float real = 0;
    return decode_float(in, value, &real) && allocated(in, ST_PUSH(in->pool, floats, real));
}

/* Which entries of a key-value list to keep, and where. A NULL key ends the array. */
typedef struct {
    const char *key, **value;
} wanted_entry;

static bool decode_entry(const st_wire *in, st_wire_value value, void *target) {
    const char *key = "";
    st_wire_value text = {0};
    const st_wire_field fields[] = {
        BYTES(1, decode_text, &key), BYTES(2, decode_span, &text.span), {0}};
    if (!st_wire_decode(in, value.span, fields))
        return false;
    for (const wanted_entry *wanted = target; wanted->key; wanted++)
        if (strcmp(key, wanted->key) == 0)
            return decode_text(in, text, wanted->value);
    return true;
}

static bool decode_raw_data(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_tensor *tensor = target;
    tensor->is_raw = true;
    return decode_span(in, value, &tensor->raw);
}

static bool pass_packed_reals(const st_wire *in, st_wire_value value, void *target) {
    (void)in;
    st_onnx_tensor *tensor = target;
    tensor->walked_bytes -= value.span.bytes;
    return true;
}

/* Merges one piece of a TensorProto into `tensor`. */
static bool decode_tensor(const st_wire *in, st_onnx_span span, st_onnx_tensor *tensor) {
    wanted_entry external_data[] = {{"location", &tensor->location},
                                    {"offset", &tensor->offset},
                                    {"length", &tensor->length},
                                    {0}};
    const st_wire_field fields[] = {
        INTEGERS(1, &tensor->dims),
        VARINT(2, decode_int32, &tensor->type),
        BYTES(4, pass_packed_reals, tensor), /* float_data */
        BYTES(8, decode_text, &tensor->name),
        BYTES(9, decode_raw_data, tensor),
        BYTES(10, pass_packed_reals, tensor), /* double_data */
        BYTES(13, decode_entry, external_data),
        VARINT(14, decode_location, &tensor->external),
        {0},
    };
    tensor->walked_bytes += span.bytes;
    return st_wire_decode(in, span, fields) &&
           allocated(in, ST_PUSH(in->pool, &tensor->pieces, span));
}

static bool append_initializer(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_graph *graph = target;
    st_onnx_tensor tensor = {.name = ""};
    return decode_tensor(in, value.span, &tensor) &&
           allocated(in, ST_PUSH(in->pool, &graph->initializers, tensor));
}

static bool decode_attribute_tensor(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_tensor **tensor = target;
    if (!*tensor)
        *tensor = st_pool_copy(in->pool, &(st_onnx_tensor){.name = ""}, 1, sizeof **tensor);
    return *tensor ? decode_tensor(in, value.span, *tensor) : allocated(in, false);
}

static bool append_attribute(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_attributes *attributes = target;
    st_onnx_attribute attribute = {.name = "", .text = ""};
    const st_wire_field fields[] = {
        BYTES(1, decode_text, &attribute.name),
        FLOAT(2, &attribute.real),
        INTEGER(3, &attribute.integer),
        BYTES(4, decode_text, &attribute.text),
        BYTES(5, decode_attribute_tensor, &attribute.tensor),
        BYTES(6, append_piece, &attribute.graph),
        FLOATS(7, &attribute.floats),
        INTEGERS(8, &attribute.integers),
        BYTES(9, append_text, &attribute.texts),
        VARINT(20, decode_attribute_type, &attribute.type),
        BYTES(21, decode_text, &attribute.reference),
        {0},
    };
    return st_wire_decode(in, value.span, fields) &&
           allocated(in, ST_PUSH(in->pool, attributes, attribute));
}

static bool append_node(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_graph *graph = target;
    if (graph->nodes.count == ST_ONNX_MAX_NODES)
        return refuse(in, ST_BAD_INPUT, "the graph has more nodes than the limit of 1048576");
    st_onnx_node node = {.name = "", .op_type = "", .domain = ""};
    wanted_entry metadata[] = {
        {"pkg.torch.onnx.name_scopes", &node.scopes}, {"pkg.torch.onnx.fx_node", &node.trace}, {0}};
    const st_wire_field fields[] = {
        BYTES(1, append_text, &node.inputs),
        BYTES(2, append_text, &node.outputs),
        BYTES(3, decode_text, &node.name),
        BYTES(4, decode_text, &node.op_type),
        BYTES(5, append_attribute, &node.attributes),
        BYTES(7, decode_text, &node.domain),
        BYTES(8, decode_text, &node.overload),
        BYTES(9, decode_entry, metadata),
        {0},
    };
    return st_wire_decode(in, value.span, fields) &&
           allocated(in, ST_PUSH(in->pool, &graph->nodes, node));
}

/* An axis has a size or a name, whichever comes last. */
static bool decode_axis_size(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_axis *axis = target;
    axis->name = "";
    return decode_integer(in, value, &axis->size);
}

static bool decode_axis_name(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_axis *axis = target;
    axis->size = -1;
    return decode_text(in, value, &axis->name);
}

static bool append_axis(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_info *info = target;
    st_onnx_axis axis = {.size = -1, .name = ""};
    const st_wire_field fields[] = {
        VARINT(1, decode_axis_size, &axis), BYTES(2, decode_axis_name, &axis), {0}};
    return st_wire_decode(in, value.span, fields) &&
           allocated(in, ST_PUSH(in->pool, &info->axes, axis));
}

static bool decode_shape(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_info *info = target;
    info->has_shape = true;
    const st_wire_field fields[] = {BYTES(1, append_axis, info), {0}};
    return st_wire_decode(in, value.span, fields);
}

static bool decode_tensor_type(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_info *info = target;
    const st_wire_field fields[] = {
        VARINT(1, decode_int32, &info->type), BYTES(2, decode_shape, info), {0}};
    return st_wire_decode(in, value.span, fields);
}

/* A type is of one kind, so a later one, such as a sequence, replaces a tensor's. */
static bool decode_other_type(const st_wire *in, st_wire_value value, void *target) {
    (void)in, (void)value;
    st_onnx_info *info = target;
    info->type = 0;
    info->has_shape = false;
    info->axes.count = 0;
    return true;
}

static bool decode_type(const st_wire *in, st_wire_value value, void *target) {
    const st_wire_field fields[] = {
        BYTES(1, decode_tensor_type, target),
        BYTES(4, decode_other_type, target),
        BYTES(5, decode_other_type, target),
        BYTES(7, decode_other_type, target),
        BYTES(8, decode_other_type, target),
        BYTES(9, decode_other_type, target),
        {0},
    };
    return st_wire_decode(in, value.span, fields);
}

static bool append_info(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_infos *infos = target;
    st_onnx_info info = {.name = ""};
    wanted_entry metadata[] = {{"pkg.torch.export.graph_signature.InputSpec.kind", &info.kind},
                               {"pkg.onnxscript.optimizer.folded_from", &info.folded_from},
                               {"steptune.requires_grad", &info.requires_grad},
                               {0}};
    const st_wire_field fields[] = {
        BYTES(1, decode_text, &info.name),
        BYTES(2, decode_type, &info),
        BYTES(4, decode_entry, metadata),
        {0},
    };
    return st_wire_decode(in, value.span, fields) && allocated(in, ST_PUSH(in->pool, infos, info));
}

static bool decode_opset(const st_wire *in, st_wire_value value, void *target) {
    const char *domain = "";
    int64_t version = 0;
    const st_wire_field fields[] = {BYTES(1, decode_text, &domain), INTEGER(2, &version), {0}};
    if (!st_wire_decode(in, value.span, fields))
        return false;
    if (st_onnx_is_default_domain(domain))
        *(int64_t *)target = version;
    return true;
}

static bool append_name(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_infos *infos = target;
    st_onnx_info info = {.name = ""};
    return decode_text(in, value, &info.name) && allocated(in, ST_PUSH(in->pool, infos, info));
}

static bool append_function(const st_wire *in, st_wire_value value, void *target) {
    st_onnx_model *model = target;
    st_onnx_function function = {.name = "", .domain = "", .overload = ""};
    const st_wire_field fields[] = {
        BYTES(1, decode_text, &function.name),
        BYTES(4, append_name, &function.graph.inputs),
        BYTES(5, append_name, &function.graph.outputs),
        BYTES(7, append_node, &function.graph),
        BYTES(9, decode_opset, &function.opset),
        BYTES(10, decode_text, &function.domain),
        BYTES(11, append_attribute, &function.defaults),
        BYTES(13, decode_text, &function.overload),
        {0},
    };
    return st_wire_decode(in, value.span, fields) &&
           allocated(in, ST_PUSH(in->pool, &model->functions, function));
}

static bool refuse_sparse(const st_wire *in, st_wire_value value, void *target) {
    (void)value, (void)target;
    return refuse(in, ST_BAD_INPUT, "sparse initializers are not supported; store them dense");
}

bool st_onnx_is_default_domain(const char *domain) {
    return domain[0] == '\0' || strcmp(domain, "ai.onnx") == 0;
}

st_status st_onnx_read_tensor(st_pool *pool, st_onnx_file *file, st_onnx_span span,
                              st_onnx_tensor *tensor, st_error *error) {
    *tensor = (st_onnx_tensor){.name = ""};
    return decode_tensor(&(st_wire){pool, file, error}, span, tensor) ? ST_OK : error->status;
}

st_status st_onnx_read_graph(st_pool *pool, st_onnx_file *file, const st_onnx_spans *pieces,
                             st_onnx_graph *graph, st_error *error) {
    *graph = (st_onnx_graph){0};
    wanted_entry metadata[] = {
        {"pkg.torch.export.ExportedProgram.graph_signature", &graph->signature}, {0}};
    const st_wire_field fields[] = {
        BYTES(1, append_node, graph),           BYTES(5, append_initializer, graph),
        BYTES(11, append_info, &graph->inputs), BYTES(12, append_info, &graph->outputs),
        BYTES(13, append_info, &graph->others), BYTES(15, refuse_sparse, NULL),
        BYTES(16, decode_entry, metadata),      {0},
    };
    for (int32_t i = 0; i < pieces->count; i++)
        if (!st_wire_decode(&(st_wire){pool, file, error}, pieces->items[i], fields))
            return error->status;
    return ST_OK;
}

st_status st_onnx_read_model(st_pool *pool, st_onnx_file *file, st_onnx_model *model,
                             st_error *error) {
    *model = (st_onnx_model){0};
    int64_t ir_version = -1;
    st_onnx_spans graph = {0};
    const st_wire_field fields[] = {
        INTEGER(1, &ir_version),           BYTES(2, decode_text, &model->producer),
        BYTES(7, append_piece, &graph),    BYTES(8, decode_opset, &model->opset),
        BYTES(25, append_function, model), {0},
    };
    if (!st_wire_decode(&(st_wire){pool, file, error}, file->whole, fields))
        return error->status;
    for (int32_t i = 0; model->opset == 0 && i < model->functions.count; i++)
        model->opset = model->functions.items[i].opset; /* the graph may only call functions */
    if (ir_version < 0 || graph.count == 0 || model->opset == 0)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "not an ONNX model, or one that is truncated: it has no %s",
                       ir_version < 0     ? "IR version"
                       : graph.count == 0 ? "graph"
                                          : "opset");
    return st_onnx_read_graph(pool, file, &graph, &model->graph, error);
}
