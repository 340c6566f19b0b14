/* Sequences and optional values. They exist only during the import, as lists of tensors. */
#include "suite/onnx/operators/operators.h"

#include "suite/onnx/lowering/bodies.h"

/* What each item of a copied sequence counts against the limit of unrolling. */
enum { SLOT_COST = 4 };

static st_tensor *give(st_onnx_call *call, const st_onnx_value *value) {
    if (st_onnx_needs(call, 0))
        st_onnx_assign(call->step->outputs[0], value);
    return NULL;
}

/* Sequences never change, but one may grow into the unused room behind another's items, so that
 * appending in a loop takes linear time. */
void st_onnx_insert(st_onnx_call *call, st_onnx_value *sequence, int position, st_tensor *item) {
    int count = sequence->item_count;
    st_tensor **items = sequence->items;
    if (count >= ST_ONNX_MAX_SEQUENCE)
        ST_REFUSE(call, "the sequence is longer than the limit of %d", ST_ONNX_MAX_SEQUENCE);
    if (count > 0 && items[0]->dtype != item->dtype)
        ST_REFUSE(call, "a sequence of %s cannot hold %s", st_dtype_name(items[0]->dtype),
                  st_dtype_name(item->dtype));
    if (position < count || count >= sequence->item_capacity || items[count]) {
        int capacity = 2 * count + 1;
        items = st_onnx_scratch(call, capacity, sizeof(st_tensor *));
        if (!st_onnx_spend(call, 0, SLOT_COST * (int64_t)capacity))
            return;
        for (int i = 0; i < count; i++)
            items[i + (i >= position)] = sequence->items[i];
        sequence->items = items;
        sequence->item_capacity = capacity;
    }
    items[position] = item;
    sequence->item_count++;
}

st_tensor *st_onnx_stack(st_onnx_call *call, st_tensor *const *parts, int count, int64_t axis) {
    const st_shape *shape = &parts[0]->shape;
    int at = st_onnx_axis_in(call, axis, shape->rank + 1);
    int64_t sizes[ST_MAX_RANK + 1];
    for (int i = 0; i <= shape->rank; i++)
        sizes[i] = i == at ? 1 : shape->sizes[i - (i > at)];
    st_shape taller = st_onnx_shape_of(call, (st_onnx_list){true, shape->rank + 1, sizes});
    st_tensor **slabs = st_onnx_scratch(call, count, sizeof(st_tensor *));
    for (int i = 0; slabs && i < count; i++) {
        if (!st_shape_equal(&parts[i]->shape, shape))
            return ST_REFUSE(call, "cannot stack %s on %s", st_format_shape(&parts[i]->shape).text,
                             st_format_shape(shape).text);
        slabs[i] = st_reshape(call->graph, parts[i], taller);
    }
    return slabs ? st_concat(call->graph, slabs, count, at) : NULL;
}

/* From 0 to `last`; negative ones count from the sequence's end. */
static int position_of(st_onnx_call *call, int input, int last) {
    int count = call->step->inputs[0]->item_count;
    double position = st_onnx_number(call, input, "position", last);
    if (position >= -count && position <= last)
        return (int)position + (position < 0 ? count : 0);
    ST_REFUSE(call, "position %g is outside a sequence of %d", position, count);
    return 0;
}

st_tensor *st_lower_sequence_empty(st_onnx_call *call) {
    st_onnx_find(call, "dtype", ST_ONNX_INTEGER);
    return give(call, &(st_onnx_value){.is_sequence = true});
}

st_tensor *st_lower_sequence_construct(st_onnx_call *call) {
    st_onnx_value sequence = {.is_sequence = true};
    for (int i = 0; i < call->input_count && !st_onnx_failed(call); i++)
        st_onnx_insert(call, &sequence, i, call->inputs[i]);
    return give(call, &sequence);
}

st_tensor *st_lower_sequence_insert(st_onnx_call *call) {
    st_onnx_value sequence = *call->step->inputs[0];
    st_onnx_insert(call, &sequence, position_of(call, 2, sequence.item_count), call->inputs[1]);
    return give(call, &sequence);
}

st_tensor *st_lower_sequence_erase(st_onnx_call *call) {
    const st_onnx_value *old = call->step->inputs[0];
    int count = old->item_count - 1, position = position_of(call, 1, count);
    st_tensor **items = st_onnx_spend(call, 0, SLOT_COST * (int64_t)count)
                            ? st_onnx_scratch(call, count, sizeof(st_tensor *))
                            : NULL;
    for (int i = 0; items && i < count; i++)
        items[i] = old->items[i + (i >= position)];
    return give(call, &(st_onnx_value){.is_sequence = true, .items = items, .item_count = count});
}

st_tensor *st_lower_sequence_length(st_onnx_call *call) {
    return st_scalar(call->graph, ST_I64, call->step->inputs[0]->item_count);
}

st_tensor *st_lower_concat_from_sequence(st_onnx_call *call) {
    const st_onnx_value *sequence = call->step->inputs[0];
    int64_t axis = st_onnx_required(call, "axis");
    if (sequence->item_count == 0)
        return ST_REFUSE(call, "the sequence is empty");
    st_onnx_spend(call, 0, SLOT_COST * (int64_t)sequence->item_count);
    if (st_onnx_flag(call, "new_axis", false))
        return st_onnx_stack(call, sequence->items, sequence->item_count, axis);
    return st_concat(call->graph, sequence->items, sequence->item_count,
                     st_onnx_axis_in(call, axis, sequence->items[0]->shape.rank));
}

/* An optional value that has an element is that element. */
static const st_onnx_value *element_of(const st_onnx_call *call) {
    const st_onnx_value *value = call->input_count > 0 ? call->step->inputs[0] : NULL;
    return value && !value->is_nothing ? value : NULL;
}

st_tensor *st_lower_optional(st_onnx_call *call) {
    st_onnx_find(call, "type", ST_ONNX_TYPE);
    return give(call, element_of(call) ? element_of(call) : &(st_onnx_value){.is_nothing = true});
}

st_tensor *st_lower_optional_has_element(st_onnx_call *call) {
    return st_scalar(call->graph, ST_BOOL, element_of(call) != NULL);
}

st_tensor *st_lower_optional_get_element(st_onnx_call *call) {
    return element_of(call) ? give(call, element_of(call)) : ST_REFUSE(call, "it has no element");
}

/* Only the main graph has the copies of merged initializers that `st_lower_identity` parts. */
st_tensor *st_lower_any_identity(st_onnx_call *call) {
    if (!call->step->inputs[0])
        return ST_REFUSE(call, "input 0 is missing");
    if (call->inputs[0] && call->importer->frame.depth == 0)
        return st_lower_identity(call);
    return give(call, call->step->inputs[0]);
}
