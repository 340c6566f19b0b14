/* Shrinks a graph to one microbatch. Leaves stay whole, and their parts are gathered. */
#include "core/build.h"
#include "core/rebuild.h"
#include "strategies/step/microbatch/cuts.h"
#include "strategies/step/microbatch/microbatch.h"

typedef struct {
    st_pool scratch;
    st_cuts cuts;
    st_tensor *number, *clock; /* of the microbatch; NULL until needed */
} shrinker;

static st_tensor *number_of(shrinker *self, st_graph *graph) {
    if (!self->number)
        self->number = st_constant(graph, ST_I64, ST_SHAPE(1), &(int64_t){0});
    return self->number;
}

/* A microbatch is a finer shard of the global batch: shard * count + number. */
static st_tensor *clock_of(shrinker *self, st_graph *graph) {
    if (self->clock)
        return self->clock;
    int64_t factors[ST_CLOCK_FIELDS] = {
        [ST_CLOCK_SEED] = 1, [ST_CLOCK_STEP] = 1, [ST_CLOCK_SHARD] = self->cuts.count};
    int64_t place[ST_CLOCK_FIELDS] = {[ST_CLOCK_SHARD] = 1};
    st_shape shape = ST_SHAPE(ST_CLOCK_FIELDS);
    st_tensor *clock = st_graph_clock(graph), *number = number_of(self, graph);
    clock = st_binary(graph, ST_OP_MUL, clock, st_constant(graph, ST_I64, shape, factors));
    number = st_binary(graph, ST_OP_MUL, number, st_constant(graph, ST_I64, shape, place));
    return self->clock = st_binary(graph, ST_OP_ADD, clock, number);
}

static st_shape shape_of_cut(const shrinker *self, st_shape shape, st_cut cut) {
    if (cut.kind == ST_CUT_PART)
        shape.sizes[cut.axis] /= self->cuts.count;
    return shape;
}

static st_tensor *take_part(shrinker *self, st_graph *graph, st_tensor *x, st_cut cut) {
    int64_t count = self->cuts.count;
    int64_t turns = st_shape_span(&x->shape, 0, cut.axis + 1) / (count * cut.run);
    int64_t run = cut.run * st_shape_span(&x->shape, cut.axis + 1, x->shape.rank);
    st_tensor *parts = st_reshape(graph, x, ST_SHAPE(turns, count, run));
    return st_reshape(graph, st_gather(graph, parts, number_of(self, graph), 1),
                      shape_of_cut(self, x->shape, cut));
}

static st_tensor *input_of(st_rebuilder *rebuilder, const st_node *node, int input) {
    shrinker *self = rebuilder->context;
    const st_tensor *old = node->inputs[input];
    st_tensor *image = st_image(rebuilder, old);
    st_cut cut = st_cut_of_input(&self->cuts, node, input);
    bool is_whole = !old->producer || self->cuts.of_nodes[old->producer->id].kind == ST_CUT_WHOLE;
    if (cut.kind != ST_CUT_PART || !is_whole || rebuilder->to->error.status != ST_OK)
        return image;
    return old->role == ST_ROLE_CLOCK ? clock_of(self, rebuilder->to)
                                      : take_part(self, rebuilder->to, image, cut);
}

static bool shrink(st_rebuilder *rebuilder, const st_node *node) {
    shrinker *self = rebuilder->context;
    st_tensor **inputs = ST_NEW(&self->scratch, st_tensor *, node->input_count);
    if (!inputs) {
        st_graph_out_of_memory(rebuilder->to);
        return true;
    }
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = input_of(rebuilder, node, i);
    st_shape shape = shape_of_cut(self, node->outputs[0]->shape, self->cuts.of_nodes[node->id]);
    const st_node *copy =
        st_graph_add(rebuilder->to, node->op, inputs, node->input_count, &node->attributes, &shape);
    for (int i = 0; i < node->output_count; i++)
        rebuilder->images[node->outputs[i]->id] = copy->outputs[i];
    return true;
}

int64_t st_more_microbatches(int64_t batch, int64_t count) {
    for (int64_t more = 2 * count; more <= batch && more <= ST_MOST_UNASKED_MICROBATCHES; more++)
        if (batch % more == 0)
            return more;
    return 0;
}

st_status st_take_first_microbatch(st_graph **graph, int64_t batch, st_microbatches *microbatches,
                                   st_error *error) {
    int64_t count = microbatches->count;
    if (count == 1)
        return ST_OK;
    if (batch % count != 0)
        return ST_FAIL(error, ST_RULED_OUT, "microbatches=%lld does not divide the batch of %lld",
                       (long long)count, (long long)batch);
    shrinker self = {0};
    st_status status = st_find_cuts(&self.scratch, *graph, count, &self.cuts, error);
    if (status == ST_RULED_OUT)
        st_error_locate(error, "microbatches=%lld", (long long)count);
    if (status == ST_OK) {
        (*graph)->output = (*graph)->loss; /* the model's output is never there as a whole */
        status = st_supersede(graph, shrink, &self, error);
    }
    microbatches->number = self.number;
    st_pool_release(&self.scratch);
    return status;
}
