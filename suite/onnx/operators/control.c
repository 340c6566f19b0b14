/* Branches and loops, which are decided and unrolled during the import. */
#include "suite/onnx/operators/operators.h"

#include "suite/onnx/format/weights.h"
#include "suite/onnx/lowering/bodies.h"

#include <math.h>

st_tensor *st_lower_if(st_onnx_call *call) {
    st_onnx_scope *then_body = st_onnx_body(call, "then_branch", 0, call->output_count);
    st_onnx_scope *else_body = st_onnx_body(call, "else_branch", 0, call->output_count);
    bool taken = st_onnx_decide(call, call->step->inputs[0], "condition") != 0;
    if (!st_onnx_failed(call))
        st_onnx_run_in_place(call, taken ? then_body : else_body, NULL);
    return NULL;
}

/* The node's outputs are the carried values, and then what the trips give, collected. The body's
 * inputs and outputs may have others before the carried ones. */
typedef struct {
    st_onnx_call *call;
    st_onnx_run run;
    st_onnx_value **inputs;
    int first_input, first_output, carried;
    st_onnx_value *collected; /* a sequence for each of the node's outputs */
} loop;

static bool begin(loop *self, st_onnx_value *const *initial, int input_count) {
    st_onnx_call *call = self->call;
    if (self->carried > call->output_count)
        ST_REFUSE(call, "it carries %d values, but has %d outputs", self->carried,
                  call->output_count);
    self->run.body =
        st_onnx_body(call, "body", input_count, self->first_output + call->output_count);
    self->run.loop_module = st_onnx_loop_module(call);
    self->run.inputs = self->inputs = st_onnx_scratch(call, input_count, sizeof(st_onnx_value *));
    self->collected = st_onnx_scratch(call, call->output_count, sizeof(st_onnx_value));
    for (int i = 0; i < self->carried && !st_onnx_failed(call); i++) {
        self->inputs[self->first_input + i] = initial[i];
        if (!initial[i])
            ST_REFUSE(call, "carried value %d is missing", i);
    }
    for (int i = 0; self->collected && i < call->output_count; i++)
        self->collected[i].is_sequence = true;
    return !st_onnx_failed(call);
}

static bool within_limit(st_onnx_call *call, double trips) {
    if (trips > ST_ONNX_MAX_TRIPS)
        ST_REFUSE(call, "it makes more trips than the limit of %d", ST_ONNX_MAX_TRIPS);
    return !st_onnx_failed(call);
}

static bool make_trip(loop *self) {
    st_onnx_call *call = self->call;
    const st_onnx_infos *infos = &self->run.body->graph->outputs;
    st_onnx_value *outputs = st_onnx_scratch(call, infos->count, sizeof *outputs);
    if (!within_limit(call, (double)self->run.trip + 1))
        return false;
    for (int i = 0; i < infos->count; i++) {
        int own = i - self->first_output;
        outputs[i].name = infos->items[i].name;
        outputs[i].needed = own < self->carried || st_onnx_needs(call, own);
    }
    self->run.outputs = outputs;
    if (!st_onnx_run_body(call, &self->run))
        return false;
    for (int i = 0; i < call->output_count; i++) {
        st_onnx_value *output = &outputs[self->first_output + i];
        if (i < self->carried)
            self->inputs[self->first_input + i] = output;
        else if (output->needed && !output->tensor)
            ST_REFUSE(call, "its body's output \"%s\" must be a tensor", output->name);
        else if (output->needed)
            st_onnx_insert(call, &self->collected[i], self->collected[i].item_count,
                           output->tensor);
    }
    self->run.trip++;
    return !st_onnx_failed(call);
}

/* With no trip to show it, the shape is the one that the body declares. */
static st_tensor *stack_nothing(st_onnx_call *call, const st_onnx_info *info) {
    int64_t sizes[ST_MAX_RANK + 1] = {0};
    bool known = info->has_shape && info->axes.count <= ST_MAX_RANK;
    for (int32_t i = 0; known && i < info->axes.count; i++) {
        sizes[i + 1] = info->axes.items[i].size;
        known = sizes[i + 1] >= 0;
    }
    st_dtype dtype;
    st_error error;
    if (!known || st_onnx_dtype(info->type, &dtype, &error) != ST_OK)
        return ST_REFUSE(call, "it makes no trip, so the shape of \"%s\" is unknown", info->name);
    st_shape shape = st_onnx_shape_of(call, (st_onnx_list){true, info->axes.count + 1, sizes});
    return st_filled(call->graph, dtype, shape, 0);
}

static int64_t entry(st_onnx_list list, int index) {
    return index < list.count ? list.items[index] : 0;
}

static void finish(loop *self, st_onnx_list axes, st_onnx_list backwards) {
    st_onnx_call *call = self->call;
    for (int i = 0; i < call->output_count && !st_onnx_failed(call); i++) {
        if (!st_onnx_needs(call, i))
            continue;
        if (i < self->carried) {
            st_onnx_assign(call->step->outputs[i], self->inputs[self->first_input + i]);
            continue;
        }
        st_tensor **parts = self->collected[i].items;
        int count = self->collected[i].item_count;
        for (int j = 0; entry(backwards, i - self->carried) && j < count / 2; j++) {
            st_tensor *first = parts[j];
            parts[j] = parts[count - 1 - j];
            parts[count - 1 - j] = first;
        }
        const st_onnx_info *info = &self->run.body->graph->outputs.items[self->first_output + i];
        st_onnx_give(call, i,
                     count ? st_onnx_stack(call, parts, count, entry(axes, i - self->carried))
                           : stack_nothing(call, info));
    }
}

st_tensor *st_lower_loop(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_onnx_value *const *given = call->step->inputs;
    loop self = {call, .first_input = 2, .first_output = 1, .carried = call->input_count - 2};
    if (!begin(&self, given + 2, call->input_count))
        return NULL;
    double trips = given[0] ? st_onnx_decide(call, given[0], "trip count") : INFINITY;
    st_onnx_value *condition =
        given[1] ? given[1] : st_onnx_hold(call, "", st_scalar(graph, ST_BOOL, 1));
    /* The standard ignores the body's condition if the node has none. Runtimes heed it always, and
     * exporters count on that. */
    while ((double)self.run.trip < trips && st_onnx_decide(call, condition, "condition") != 0) {
        self.inputs[0] = st_onnx_hold(call, self.run.body->inputs[0]->name,
                                      st_scalar(graph, ST_I64, (double)self.run.trip));
        self.inputs[1] = condition;
        if (!make_trip(&self))
            return NULL;
        condition = &self.run.outputs[0];
    }
    finish(&self, (st_onnx_list){0}, (st_onnx_list){0});
    return NULL;
}

st_tensor *st_lower_scan(st_onnx_call *call) {
    int64_t scanned = st_onnx_required(call, "num_scan_inputs");
    st_onnx_list axes = st_onnx_integers_of(call, ST_ONNX_NO_INPUT, "scan_input_axes");
    st_onnx_list backwards = st_onnx_integers_of(call, ST_ONNX_NO_INPUT, "scan_input_directions");
    if (scanned < 1 || scanned > call->input_count || call->opset < 9)
        return ST_REFUSE(call, "it must scan from 1 to all of its inputs, in opset 9 or later");
    loop self = {call, .carried = call->input_count - (int)scanned};
    if (!begin(&self, call->step->inputs, call->input_count))
        return NULL;
    const st_tensor *first = call->inputs[self.carried];
    int64_t trips = st_size(first, st_onnx_axis_in(call, entry(axes, 0), first->shape.rank));
    while (within_limit(call, (double)trips) && self.run.trip < trips) {
        for (int i = 0; i < scanned; i++) {
            int input = self.carried + i;
            st_tensor *x = call->inputs[input];
            int axis = st_onnx_axis_in(call, entry(axes, i), x->shape.rank);
            if (st_size(x, axis) != trips)
                return ST_REFUSE(call, "the inputs that it scans differ in length");
            int64_t at = entry(backwards, i) ? trips - 1 - self.run.trip : self.run.trip;
            x = st_slice(call->graph, x, axis, at, 1, 1);
            self.inputs[input] =
                st_onnx_hold(call, call->step->inputs[input]->name,
                             st_onnx_without_axes(call->graph, x, INT64_C(1) << axis));
        }
        make_trip(&self);
    }
    finish(&self, st_onnx_integers_of(call, ST_ONNX_NO_INPUT, "scan_output_axes"),
           st_onnx_integers_of(call, ST_ONNX_NO_INPUT, "scan_output_directions"));
    return NULL;
}

st_tensor *st_lower_sequence_map(st_onnx_call *call) {
    st_onnx_value *const *given = call->step->inputs;
    loop self = {.call = call};
    if (!given[0] || !given[0]->is_sequence)
        return ST_REFUSE(call, "its first input must be a sequence");
    if (!begin(&self, NULL, call->input_count))
        return NULL;
    int trips = given[0]->item_count;
    while (within_limit(call, trips) && self.run.trip < trips) {
        for (int i = 0; i < call->input_count; i++) {
            if (!given[i] || (given[i]->is_sequence && given[i]->item_count != trips))
                return ST_REFUSE(call, "input %d is missing, or a sequence of another length", i);
            self.inputs[i] = given[i]->is_sequence ? st_onnx_hold(call, given[i]->name,
                                                                  given[i]->items[self.run.trip])
                                                   : given[i];
        }
        make_trip(&self);
    }
    for (int i = 0; i < call->output_count; i++)
        if (st_onnx_needs(call, i))
            st_onnx_assign(call->step->outputs[i], &self.collected[i]);
    return NULL;
}
