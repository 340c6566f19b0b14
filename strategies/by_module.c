/* Each block's recomputation is set against what checkpointing it whole would recompute, and its
 * swaps against what it saves for the backward pass. Microbatches add up. */
#include "strategies/by_module.h"

#include "core/base/map.h"
#include "core/text/json.h"
#include "core/text/utf8.h"
#include "strategies/blocks/path.h"
#include "strategies/knobs.h"
#include "strategies/memory/checkpoint/checkpoint.h"

#include <string.h>

typedef struct {
    const char *module;
    int64_t cheap_bytes, cheap_recomputed_bytes;
    double expensive_flops, expensive_recomputed_flops;
    int64_t saved_bytes, swapped_bytes;
    bool random, batch_norm; /* it holds such an operation, at any depth */
} tally;

typedef struct {
    st_pool pool;
    st_checkpointing facts;
    /* By node id. A module's tally takes them, and what is left lies elsewhere. */
    int32_t *runs;
    int64_t *swapped_bytes;
    bool *needed;     /* by a storage's tensor id: to recompute the block at hand */
    bool by_position; /* blocks are told apart by their order, so they need not be modules */
    st_map by_path;
    ST_LIST(tally *) modules;
} summary;

static void count_recomputed(summary *self, const st_node *node, tally *sum) {
    if (self->runs[node->id] < 2)
        return;
    self->runs[node->id] = 1;
    if (st_is_cheap(node))
        sum->cheap_recomputed_bytes += st_bytes(node->outputs[0]);
    else
        sum->expensive_recomputed_flops += node->flops;
}

static void count_swapped(summary *self, const st_node *node, tally *sum) {
    sum->swapped_bytes += self->swapped_bytes[node->id];
    self->swapped_bytes[node->id] = 0;
}

static void count_block(summary *self, const st_model_block *block, tally *sum) {
    const st_layouts *layouts = self->facts.layouts;
    for (int32_t n = block->end - 1; n >= block->first; n--) {
        const st_node *node = layouts->graph->nodes.items[n];
        if (st_node_kind(node) == ST_KIND_VIEW)
            continue;
        bool needed = false;
        for (int i = 0; i < node->output_count; i++) {
            int32_t id = node->outputs[i]->id;
            sum->saved_bytes += self->facts.saved[id] ? st_bytes(node->outputs[i]) : 0;
            needed |= (self->facts.saved[id] || self->needed[id]) &&
                      self->facts.last_forward_reader[id] < block->end;
        }
        count_swapped(self, node, sum);
        if (!needed)
            continue;
        for (int i = 0; i < node->input_count; i++)
            self->needed[st_storage(layouts, node->inputs[i])->id] = true;
        if (st_is_cheap(node))
            sum->cheap_bytes += st_bytes(node->outputs[0]);
        else
            sum->expensive_flops += node->flops;
        count_recomputed(self, node, sum);
    }
}

static bool is_random(const st_node *node) {
    return node->op == ST_OP_RANDOM_MASK ||
           (node->op == ST_OP_ATTENTION && node->attributes.attention.drop > 0);
}

/* An exporter may have written it in inference mode, where only its name is left. */
static bool is_batch_norm(const st_node *node) {
    return node->op == ST_OP_BATCH_NORM || strstr(node->origin.name, "BatchNormalization") ||
           strstr(node->origin.name, "batch_norm");
}

typedef ST_LIST(const st_node *) node_list;

static bool list_side_effects(const st_checkpointing *pass, st_pool *pool, node_list *effects) {
    for (int32_t n = pass->forward_first; n < pass->forward_end; n++) {
        const st_node *node = pass->layouts->graph->nodes.items[n];
        if ((is_random(node) || is_batch_norm(node)) && !ST_PUSH(pool, effects, node))
            return false;
    }
    return true;
}

/* A block that was found from the graph's structure may lack the first or last nodes of its module,
 * such as a closing dropout, so those of the whole forward pass are searched. */
static void find_side_effects(const node_list *effects, const st_model_block *block, tally *sum) {
    for (int32_t i = 0; i < effects->count; i++) {
        const st_node *node = effects->items[i];
        if ((node->id >= block->first && node->id < block->end) ||
            st_may_lie_in(node, sum->module)) {
            sum->random |= is_random(node);
            sum->batch_norm |= is_batch_norm(node);
        }
    }
}

static tally *tally_of(summary *self, const char *path) {
    tally *sum = st_map_find(&self->by_path, path, strlen(path));
    if (sum)
        return sum;
    sum = ST_NEW(&self->pool, tally, 1);
    if (!sum || !st_map_store(&self->pool, &self->by_path, path, strlen(path), sum) ||
        !ST_PUSH(&self->pool, &self->modules, sum))
        return NULL;
    sum->module = path;
    return sum;
}

static bool name_block(summary *self, const st_model_blocks *blocks, int32_t b, const char **name) {
    const st_checkpointing *pass = &self->facts;
    if (self->by_position)
        return (*name = st_pool_format(&self->pool, "%d", b)) != NULL;
    return st_block_path(&self->pool, pass->layouts, &blocks->items[b], pass->forward_first,
                         pass->forward_end, name);
}

static bool count_pass(summary *self, st_pool *scratch) {
    const st_checkpointing *pass = &self->facts;
    st_model_blocks blocks;
    st_error error;
    if (st_find_blocks_from(scratch, pass->layouts->graph, pass->forward_first, &blocks, &error) !=
        ST_OK)
        return false;
    node_list effects = {0};
    if (!self->by_position && !list_side_effects(pass, scratch, &effects))
        return false;
    for (int32_t b = 0; b < blocks.count; b++) {
        const char *path;
        if (!name_block(self, &blocks, b, &path))
            return false;
        if (!st_text_is_utf8(path))
            continue;
        tally *sum = tally_of(self, path);
        if (!sum)
            return false;
        count_block(self, &blocks.items[b], sum);
        find_side_effects(&effects, &blocks.items[b], sum);
    }
    return true;
}

static bool count_plan(summary *self, const st_plan *plan, tally *elsewhere) {
    const st_graph *graph = plan->graph;
    st_error error;
    self->runs = ST_NEW(&self->pool, int32_t, graph->nodes.count);
    self->swapped_bytes = ST_NEW(&self->pool, int64_t, graph->nodes.count);
    self->needed = ST_NEW(&self->pool, bool, graph->tensors.count);
    if (!self->runs || !self->swapped_bytes || !self->needed ||
        st_checkpoint(&self->pool, &plan->layouts, ST_CHECKPOINT_NONE, &self->facts, &error) !=
            ST_OK)
        return false;
    bool ok = true, decided = plan->swaps.count > 0;
    for (int32_t i = 0; i < plan->schedule.count; i++)
        decided |= ++self->runs[plan->schedule.items[i]] > 1;
    for (int32_t i = 0; i < plan->program.instructions.count; i++) {
        const st_instruction *call = &plan->program.instructions.items[i];
        if (call->op == ST_OP_SWAP_OUT)
            self->swapped_bytes[call->node->id] += call->inputs[0].shape.sizes[0];
    }
    while (ok && decided && st_next_forward_pass(&self->facts)) {
        st_pool scratch = {0};
        ok = count_pass(self, &scratch);
        st_pool_release(&scratch);
    }
    for (int32_t n = 0; n < graph->nodes.count; n++) {
        count_recomputed(self, graph->nodes.items[n], elsewhere);
        count_swapped(self, graph->nodes.items[n], elsewhere);
    }
    return ok;
}

json_t *st_plan_by_module(const st_plan *plan) {
    summary self = {0};
    tally rest = {0};
    json_t *blocks = count_plan(&self, plan, &rest) ? json_array() : NULL;
    /* clang-format off */
    for (int32_t i = 0; blocks && i < self.modules.count; i++) {
        const tally *sum = self.modules.items[i];
        json_t *block = json_pack("{ss sI sI sf sf sI sI sb sb}",
            "module", sum->module,
            "cheap_bytes", (json_int_t)sum->cheap_bytes,
            "cheap_recomputed_bytes", (json_int_t)sum->cheap_recomputed_bytes,
            "expensive_flops", sum->expensive_flops,
            "expensive_recomputed_flops", sum->expensive_recomputed_flops,
            "saved_bytes", (json_int_t)sum->saved_bytes,
            "swapped_bytes", (json_int_t)sum->swapped_bytes,
            "random", sum->random,
            "batch_norm", sum->batch_norm);
        blocks = st_json_append(blocks, block);
    }
    st_pool_release(&self.pool);
    return json_pack("{so s{sI sf sI}}", "blocks", blocks, "elsewhere",
        "cheap_recomputed_bytes", (json_int_t)rest.cheap_recomputed_bytes,
        "expensive_recomputed_flops", rest.expensive_recomputed_flops,
        "swapped_bytes", (json_int_t)rest.swapped_bytes);
    /* clang-format on */
}

/* A block that keeps a few small results, such as a norm's statistics, still counts as whole. */
static bool is_recomputed_whole(const tally *sum) {
    const double most = 0.9;
    return sum->expensive_flops > 0 ? sum->expensive_recomputed_flops >= most * sum->expensive_flops
                                    : sum->cheap_bytes > 0 && (double)sum->cheap_recomputed_bytes >=
                                                                  most * (double)sum->cheap_bytes;
}

bool st_count_recomputed_blocks(const st_plan *plan, st_recomputed_blocks *counts) {
    summary self = {.by_position = true};
    bool ok = count_plan(&self, plan, &(tally){0});
    *counts = (st_recomputed_blocks){.all = self.modules.count};
    for (int32_t i = 0; ok && i < self.modules.count; i++) {
        const tally *sum = self.modules.items[i];
        if (is_recomputed_whole(sum))
            counts->whole++;
        else if (sum->expensive_recomputed_flops > 0)
            counts->partly++;
        else if (sum->cheap_recomputed_bytes > 0)
            counts->cheaply++;
    }
    st_pool_release(&self.pool);
    return ok;
}
