/* A block can be left out if one trained tensor enters it, and one of the same shape leaves. */
#include "core/rebuild.h"
#include "strategies/blocks/blocks.h"
#include "strategies/lossy/distill.h"
#include "strategies/rewrite/match.h"

#include <math.h>

typedef struct {
    const st_graph *graph;
    const bool *trained, *fed; /* by tensor id, like the next two */
    int32_t *last_reader;
    const st_tensor **bypass; /* for what leaves a block that is left out: what enters it */
    bool *left_out;           /* by node id */
} surgeon;

/* Sets `*only` unless it is another tensor already. */
static bool note(const surgeon *self, const st_tensor *tensor, const st_tensor **only) {
    if (!self->trained[tensor->id] || !self->fed[tensor->id])
        return true;
    *only = *only ? *only : tensor;
    return *only == tensor;
}

static bool find_ends(const surgeon *self, const st_model_block *block, const st_tensor **in,
                      const st_tensor **out) {
    *in = *out = NULL;
    for (int32_t n = block->first; n < block->end; n++) {
        const st_node *node = self->graph->nodes.items[n];
        for (int i = 0; i < node->input_count; i++) {
            const st_node *producer = node->inputs[i]->producer;
            if (producer && producer->id < block->first && !note(self, node->inputs[i], in))
                return false;
        }
        for (int i = 0; i < node->output_count; i++)
            if (self->last_reader[node->outputs[i]->id] >= block->end &&
                !note(self, node->outputs[i], out))
                return false;
    }
    return *in && *out && st_shape_equal(&(*in)->shape, &(*out)->shape);
}

static bool bypass(st_rebuilder *rebuilder, const st_node *node) {
    const surgeon *self = rebuilder->context;
    if (node->output_count == 0)
        return self->left_out[node->id];
    st_rebuild_copy(rebuilder, node);
    for (int i = 0; i < node->output_count; i++)
        if (self->bypass[node->outputs[i]->id])
            rebuilder->images[node->outputs[i]->id] =
                st_image(rebuilder, self->bypass[node->outputs[i]->id]);
    return true;
}

static st_status choose(st_pool *scratch, surgeon *self, double share, st_error *error) {
    st_model_blocks blocks, spare = {0};
    const st_tensor *in, *out;
    ST_TRY(st_find_blocks(scratch, self->graph, &blocks, error));
    for (int32_t b = 0; b < blocks.count; b++)
        if (find_ends(self, &blocks.items[b], &in, &out) &&
            !ST_PUSH(scratch, &spare, blocks.items[b]))
            return ST_OUT_OF_MEMORY(error);
    int64_t going = blocks.count - (int64_t)fmax(1, round(share * blocks.count));
    if (going < 1 || going > spare.count)
        return ST_FAIL(error, ST_RULED_OUT,
                       "distillation=%g: the student would lack %lld of the model's %d blocks; it "
                       "must lack at least 1, and only %d give a tensor like the one they take",
                       share, (long long)(going < 0 ? 0 : going), blocks.count, spare.count);
    for (int64_t i = 1; i <= going; i++) {
        const st_model_block *block = &spare.items[i * spare.count / going - 1];
        find_ends(self, block, &in, &out);
        self->bypass[out->id] = in;
        for (int32_t n = block->first; n < block->end; n++)
            self->left_out[n] = true;
    }
    return ST_OK;
}

static st_status operate(st_pool *scratch, st_graph **graph, double share, st_error *error) {
    const st_graph *whole = *graph;
    surgeon self = {
        whole,
        st_find_dependents(scratch, whole, 1U << ST_ROLE_PARAMETER | 1U << ST_ROLE_FROZEN),
        st_find_dependents(scratch, whole, 1U << ST_ROLE_INPUT),
        ST_NEW(scratch, int32_t, whole->tensors.count),
        ST_NEW(scratch, const st_tensor *, whole->tensors.count),
        ST_NEW(scratch, bool, whole->nodes.count)};
    if (!self.trained || !self.fed || !self.last_reader || !self.bypass || !self.left_out)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t n = 0; n < whole->nodes.count; n++)
        for (int i = 0; i < whole->nodes.items[n]->input_count; i++)
            self.last_reader[whole->nodes.items[n]->inputs[i]->id] = n;
    self.last_reader[whole->output->id] = whole->nodes.count;
    ST_TRY(choose(scratch, &self, share, error));
    ST_TRY(st_replace(graph, bypass, &self, error));
    return st_replace(graph, NULL, NULL, error); /* drops the blocks, now dead */
}

st_status st_make_student(st_graph **graph, double share, st_error *error) {
    st_pool scratch = {0};
    st_status status = operate(&scratch, graph, share, error);
    st_pool_release(&scratch);
    return status;
}
