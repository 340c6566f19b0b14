/* From decisions about single tensors to decisions about whole modules. */
#include "core/text/json.h"
#include "core/text/units.h"
#include "results/export/target.h"

#include <math.h>
#include <string.h>

typedef enum { CHECKPOINT, SELECTIVE, OFFLOAD, KEEP } treatment;

static const char *const list_names[KEEP] = {"checkpoint", "selective", "offload"};

/* Well below a half, since a plan that is a little slower is better than one that does not fit. */
#define ROUND_UP_FROM 0.25

static double number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static double share(const json_t *block, const char *part, const char *whole) {
    return number(block, part) > 0 ? fmin(1, number(block, part) / number(block, whole)) : 0;
}

/* What rounding gains or loses is carried to the next blocks, so that a fifth of each of ten blocks
 * becomes two blocks rather than none. */
static bool rounds_up(double part, double *carried) {
    *carried += part;
    if (part == 0 || *carried < ROUND_UP_FROM)
        return false;
    *carried -= 1;
    return true;
}

/* Clears `exact` unless the treatment is just what the plan does to the block. */
static treatment treat(const json_t *block, double carried[KEEP], bool *exact) {
    double expensive = share(block, "expensive_recomputed_flops", "expensive_flops");
    double cheap = share(block, "cheap_recomputed_bytes", "cheap_bytes");
    double swapped = share(block, "swapped_bytes", "saved_bytes");
    if (rounds_up(expensive, &carried[CHECKPOINT])) {
        *exact = expensive == 1 && swapped == 0;
        return CHECKPOINT;
    }
    if (rounds_up(swapped, &carried[OFFLOAD])) {
        *exact = swapped == 1 && expensive == 0 && cheap == 0;
        return OFFLOAD;
    }
    bool selective = expensive > 0 || rounds_up(cheap, &carried[SELECTIVE]);
    *exact = expensive == 0 && swapped == 0 && cheap == (selective ? 1 : 0);
    return selective ? SELECTIVE : KEEP;
}

static void note_elsewhere(st_exporter *self, const json_t *elsewhere) {
    static const char place[] = "between or outside the repeated blocks that have a module's name";
    double cheap = number(elsewhere, "cheap_recomputed_bytes");
    double expensive = number(elsewhere, "expensive_recomputed_flops");
    double swapped = number(elsewhere, "swapped_bytes");
    if (expensive > 0)
        st_export_note(self, "Matmuls, convolutions or attention of %sFLOP are recomputed %s.",
                       st_format_count(expensive).text, place);
    if (cheap > 0)
        st_export_note(self, "Cheap results of %s are recomputed %s.",
                       st_format_bytes((int64_t)fmin(cheap, 0x1p62)).text, place);
    if (swapped > 0)
        st_export_note(self, "Tensors of %s are swapped %s.",
                       st_format_bytes((int64_t)fmin(swapped, 0x1p62)).text, place);
}

static void round_blocks(st_exporter *self, const json_t *summary, json_t *lists[KEEP]) {
    double carried[KEEP] = {0};
    json_t *rounded = json_array(), *block;
    size_t index;
    json_array_foreach (json_object_get(summary, "blocks"), index, block) {
        json_t *module = json_object_get(block, "module");
        if (!json_is_string(module))
            continue;
        bool exact;
        treatment chosen = treat(block, carried, &exact);
        if (chosen != KEEP)
            lists[chosen] = st_json_append(lists[chosen], json_incref(module));
        if (!exact)
            rounded = st_json_append(rounded, json_incref(module));
    }
    if (!rounded || json_array_size(rounded) > 0)
        st_export_note(self,
                       "The plan recomputes or swaps only some tensors of these modules, which was "
                       "rounded to whole modules: %s.",
                       st_export_join(self, rounded));
    json_decref(rounded);
    note_elsewhere(self, json_object_get(summary, "elsewhere"));
}

static void note_unknown(st_exporter *self) {
    const char *checkpoint = st_export_choice(self, "checkpoint", "none");
    if (strcmp(checkpoint, "none") != 0 || self->trial->recomputed_flops > 0 ||
        self->trial->swapped_bytes > 0)
        st_export_note(self,
                       "Which modules the plan (checkpoint=%s, mem_opt=%s) recomputes or swaps is "
                       "unknown, so none is listed. Its runner does not record that.",
                       checkpoint, st_export_choice(self, "mem_opt", "no_mem_opt"));
}

json_t *st_export_modules(st_exporter *self) {
    const json_t *summary = json_object_get(self->plan, "by_module");
    json_t *lists[KEEP], *modules = json_object();
    for (int i = 0; i < KEEP; i++) {
        json_t *stored = self->from_pytorch ? json_object_get(self->plan, list_names[i]) : NULL;
        lists[i] = json_array();
        for (size_t item = 0; item < json_array_size(stored); item++)
            lists[i] = st_json_append(lists[i], json_incref(json_array_get(stored, item)));
    }
    if (json_is_object(summary))
        round_blocks(self, summary, lists);
    else if (!self->from_pytorch)
        note_unknown(self);
    else if (st_export_has_graphs(self->plan))
        st_export_note(self, "What the plan's `graphs` recompute: they decide on single "
                             "operations of PyTorch's, and not on whole modules.");
    for (int i = 0; i < KEEP; i++)
        modules = st_json_put(modules, list_names[i], lists[i]);
    return modules;
}

st_side_effects st_export_side_effects(const st_exporter *self, const json_t *module) {
    const json_t *blocks = json_object_get(json_object_get(self->plan, "by_module"), "blocks");
    const json_t *block;
    size_t index;
    json_array_foreach (blocks, index, block) {
        if (!json_equal(json_object_get(block, "module"), module))
            continue;
        const json_t *random = json_object_get(block, "random"),
                     *batch_norm = json_object_get(block, "batch_norm");
        if (json_is_true(random) || json_is_true(batch_norm))
            return ST_SIDE_EFFECTS;
        if (json_is_false(random) && json_is_false(batch_norm))
            return ST_NO_SIDE_EFFECTS;
    }
    return ST_UNKNOWN_SIDE_EFFECTS;
}
