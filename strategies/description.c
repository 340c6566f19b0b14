/* A description is a list of phrases: first what is recomputed and swapped, and then the rest. */
#include "strategies/description.h"

#include "strategies/by_module.h"
#include "strategies/lossy/prune.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

ST_PRINTF(2) static void add_phrase(st_description *self, const char *format, ...) {
    char phrase[sizeof self->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase, sizeof phrase, format, arguments);
    va_end(arguments);
    size_t used = strlen(self->text);
    if (used + strlen(", ") + strlen(phrase) < sizeof self->text)
        stpcpy(stpcpy(self->text + used, used ? ", " : ""), phrase);
}

static void add_model_changes(st_description *self, const double *knobs, double sparsity) {
    static const char *const patterns[ST_PRUNE_PATTERN_COUNT] = {"", " (2:4)", " by channel"};
    if (knobs[ST_KNOB_DISTILLATION] > 0)
        add_phrase(self, "a student with %.0f%% of the blocks", 100 * knobs[ST_KNOB_DISTILLATION]);
    if (sparsity > 0)
        add_phrase(self, "prunes %.0f%% of the weights%s", 100 * sparsity,
                   patterns[(int)knobs[ST_KNOB_PRUNING_PATTERN]]);
}

static void add_sharding(st_description *self, const double *knobs) {
    static const char *const shared[ST_SHARDING_COUNT] = {
        [ST_SHARDING_ZERO1] = "the optimizer's state",
        [ST_SHARDING_ZERO2] = "gradients and state",
        [ST_SHARDING_ZERO3] = "weights, gradients and state"};
    const char *what = shared[(int)knobs[ST_KNOB_SHARDING]];
    st_label stage = st_knob_format(ST_KNOB_SHARDING, knobs[ST_KNOB_SHARDING]);
    if (what && knobs[ST_KNOB_SHARD_RANKS] > 0)
        add_phrase(self, "shards %s (%s, in sets of %.0f)", what, stage.text,
                   knobs[ST_KNOB_SHARD_RANKS]);
    else if (what)
        add_phrase(self, "shards %s (%s)", what, stage.text);
}

/* All but recomputation. These knobs always do what they say. */
static void add_the_rest(st_description *self, const st_candidate *candidate, int64_t swapped_bytes,
                         double sparsity) {
    static const struct {
        st_knob knob;
        const char *phrase;
    } rewrites[] = {{ST_KNOB_OPERATOR_FUSION, "no operator fusion"},
                    {ST_KNOB_CONSTANT_FOLDING, "no constant folding"},
                    {ST_KNOB_GRAPH_OPTIMIZATION, "no graph optimization"}};
    const double *knobs = candidate->values;
    add_sharding(self, knobs);
    if (swapped_bytes > 0)
        add_phrase(self, "swaps %s", st_format_bytes(swapped_bytes).text);
    if (knobs[ST_KNOB_CHUNKED_LOSS] != 0)
        add_phrase(self, "computes the loss in chunks");
    if (knobs[ST_KNOB_MICROBATCHES] > 1)
        add_phrase(self, "%.0f microbatches", knobs[ST_KNOB_MICROBATCHES]);
    if (knobs[ST_KNOB_OPTIMIZER_IN_BACKWARD] != 0)
        add_phrase(self, "updates weights in the backward pass");
    if (knobs[ST_KNOB_COMPILE] != 0 && knobs[ST_KNOB_COMPILE_MEMORY_BUDGET] < 1)
        add_phrase(self, "compiled to keep %.0f%% of the activations",
                   100 * knobs[ST_KNOB_COMPILE_MEMORY_BUDGET]);
    else if (knobs[ST_KNOB_COMPILE] != 0)
        add_phrase(self, "compiled");
    if (knobs[ST_KNOB_PRECISION] != ST_PRECISION_FP32)
        add_phrase(self, "in %s", st_precision_name((st_precision)knobs[ST_KNOB_PRECISION]));
    add_model_changes(self, knobs, sparsity);
    for (int i = 0; i < ST_COUNT(rewrites); i++)
        if (knobs[rewrites[i].knob] == 0)
            add_phrase(self, "%s", rewrites[i].phrase);
    if (!*self->text)
        add_phrase(self, "keeps every activation");
}

/* Negative when memory runs out. */
static int64_t count_recomputed_tensors(const st_plan *plan) {
    st_pool pool = {0};
    int32_t *runs = ST_NEW(&pool, int32_t, plan->graph->nodes.count);
    int64_t count = runs ? 0 : -1;
    for (int32_t i = 0; runs && i < plan->schedule.count; i++) {
        int32_t id = plan->schedule.items[i];
        count += ++runs[id] == 2 && st_node_kind(plan->graph->nodes.items[id]) != ST_KIND_VIEW;
    }
    st_pool_release(&pool);
    return count;
}

static void add_recomputation(st_description *self, const st_recomputed_blocks *blocks,
                              int64_t tensors) {
    int others = blocks->partly + blocks->cheaply;
    const char *what = blocks->partly > 0 ? "parts of" : "cheap operations in";
    if (blocks->whole > 0 && others > 0)
        add_phrase(self, "recomputes %d of %d blocks and %s %d more", blocks->whole, blocks->all,
                   what, others);
    else if (blocks->whole > 0)
        add_phrase(self, "recomputes %d of %d blocks", blocks->whole, blocks->all);
    else if (blocks->partly > 0)
        add_phrase(self, "partly recomputes %d of %d blocks", others, blocks->all);
    else if (others > 0)
        add_phrase(self, "recomputes cheap operations in %d of %d blocks", others, blocks->all);
    else if (tensors > 0)
        add_phrase(self, "recomputes %lld tensor%s", (long long)tensors, st_plural(tensors));
}

st_status st_describe_plan(const st_plan *plan, st_description *description, st_error *error) {
    st_recomputed_blocks blocks = {0};
    int64_t tensors = count_recomputed_tensors(plan);
    if (tensors < 0 || (tensors > 0 && !st_count_recomputed_blocks(plan, &blocks)))
        return ST_OUT_OF_MEMORY(error);
    *description = (st_description){""};
    add_recomputation(description, &blocks, tensors);
    add_the_rest(description, &plan->candidate, plan->summary.swapped_bytes,
                 plan->summary.sparsity);
    return ST_OK;
}

st_description st_describe_outline(const st_plan_outline *outline) {
    static const char *const recomputed[] = {
        [ST_CHECKPOINT_NONE] = "cheap operations", /* which a mem_opt may do by itself */
        [ST_CHECKPOINT_BALANCED] = "cheap operations",
        [ST_CHECKPOINT_BLOCK] = "every block",
        [ST_CHECKPOINT_SQRT] = "between evenly spaced checkpoints",
        [ST_CHECKPOINT_SOLVER] = "what the solver chose",
    };
    const double *knobs = outline->candidate.values;
    int checkpoint = (int)knobs[ST_KNOB_CHECKPOINT];
    st_description description = {""};
    if (checkpoint == ST_CHECKPOINT_NONE ? outline->recomputed_flops > 0
                                         : outline->recomputed_flops != 0)
        add_phrase(&description, "recomputes %s", recomputed[checkpoint]);
    bool names_mem_opt = outline->names_mem_opt && outline->swapped_bytes <= 0 &&
                         knobs[ST_KNOB_MEM_OPT] != ST_DEFAULT_MEM_OPT &&
                         knobs[ST_KNOB_MEM_OPT] != ST_NO_MEM_OPT;
    if (names_mem_opt)
        add_phrase(&description, "mem_opt=%s",
                   st_knob_format(ST_KNOB_MEM_OPT, knobs[ST_KNOB_MEM_OPT]).text);
    add_the_rest(&description, &outline->candidate, outline->swapped_bytes, knobs[ST_KNOB_PRUNING]);
    return description;
}
