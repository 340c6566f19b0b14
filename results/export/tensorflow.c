/* TensorFlow's RewriterConfig, which steers its graph optimizer, Grappler. */
#include "core/text/json.h"
#include "results/export/source.h"
#include "results/export/target.h"

#include <string.h>

static const struct {
    const char *mem_opt, *constant;
} modes[] = {
    {"default_mem_opt", "DEFAULT_MEM_OPT"},
    {"no_mem_opt", "NO_MEM_OPT"},
    {"manual", "MANUAL"},
    {"heuristics", "HEURISTICS"},
    {"swapping_heuristics", "SWAPPING_HEURISTICS"},
    {"recomputation_heuristics", "RECOMPUTATION_HEURISTICS"},
    {"scheduling_heuristics", "SCHEDULING_HEURISTICS"},
};

static const struct {
    const char *knob, *field;
    bool for_functions; /* tf.config.optimizer.set_experimental_options takes it */
} toggles[] = {
    {"operator_fusion", "remapping", true},
    {"constant_folding", "constant_folding", true},
    {"graph_optimization", "arithmetic_optimization", true},
    {"graph_optimization", "common_subgraph_elimination", false},
};

static const char *memory_optimization(const st_exporter *self) {
    for (int i = 0; i < ST_COUNT(modes); i++)
        if (strcmp(modes[i].mem_opt, st_export_choice(self, "mem_opt", "no_mem_opt")) == 0)
            return modes[i].constant;
    return modes[0].constant;
}

/* tf.recompute_grad runs a function again as it is. So dropout draws another mask for the gradient
 * than for the loss, and batch norm advances its statistics twice. */
static void note_checkpoints(st_exporter *self, const json_t *modules) {
    static const char *const advice[ST_SIDE_EFFECTS_COUNT] = {
        [ST_NO_SIDE_EFFECTS] = "Wrap these in tf.recompute_grad",
        [ST_SIDE_EFFECTS] =
            "Leave these as they are, at a higher peak, since they hold dropout, other random "
            "numbers or batch norm, and running those twice would change the training",
        [ST_UNKNOWN_SIDE_EFFECTS] =
            "These results do not say whether the following hold dropout, other random numbers or "
            "batch norm, and running those twice would change the training. Recompute only such "
            "as hold none",
    };
    for (st_side_effects kind = 0; kind < ST_SIDE_EFFECTS_COUNT; kind++) {
        json_t *alike = json_array(), *module;
        size_t index;
        json_array_foreach (modules, index, module) {
            if (st_export_side_effects(self, module) == kind)
                alike = st_json_append(alike, json_incref(module));
        }
        if (!alike || json_array_size(alike) > 0)
            st_export_note(self, "A RewriterConfig cannot checkpoint modules. %s: %s.",
                           advice[kind], st_export_join(self, alike));
        json_decref(alike);
    }
}

static void note_modules(st_exporter *self) {
    json_t *modules = st_export_modules(self);
    const json_t *selective = json_object_get(modules, "selective"),
                 *offload = json_object_get(modules, "offload");
    note_checkpoints(self, json_object_get(modules, "checkpoint"));
    if (json_array_size(selective) > 0)
        st_export_note(self,
                       "Grappler chooses for itself what to recompute, if its mode does. The plan "
                       "recomputes the cheap results of: %s.",
                       st_export_join(self, selective));
    if (json_array_size(offload) > 0)
        st_export_note(self,
                       "Grappler chooses for itself what to swap, and only on a GPU. The plan "
                       "swaps what these save: %s.",
                       st_export_join(self, offload));
    if (!modules)
        st_export_fail(self);
    json_decref(modules);
}

static void note_differences(st_exporter *self) {
    note_modules(self);
    st_export_note(self, "The time, the peak and the budget: nothing was measured in TensorFlow, "
                         "whose passes of the same names make other choices.");
    if (strcmp(memory_optimization(self), "MANUAL") == 0)
        st_export_note(self, "The marks of --recompute and --swap: MANUAL acts only on nodes with "
                             "the attribute _recompute_hint or _swap_to_host.");
    if (!self->from_executor)
        st_export_note(self, "Its runner did not try fusion, folding or simplification, so they "
                             "keep TensorFlow's defaults.");
    st_export_leave_out(self, (const char *const[]){"microbatches", "optimizer_in_backward",
                                                    "precision", "pruning", "distillation",
                                                    "compile", "chunked_loss", "sharding", NULL});
}

json_t *st_export_tensorflow(st_exporter *self) {
    json_t *config = json_pack("{ss}", "memory_optimization", memory_optimization(self));
    json_t *options = json_object();
    for (int i = 0; self->from_executor && i < ST_COUNT(toggles); i++) {
        bool on = st_export_switch(self, toggles[i].knob);
        config = st_json_put(config, toggles[i].field, json_string(on ? "ON" : "OFF"));
        if (toggles[i].for_functions)
            options = st_json_put(options, toggles[i].field, json_boolean(on));
    }
    note_differences(self);

    fputs("import tensorflow as tf\n"
          "from tensorflow.core.protobuf.rewriter_config_pb2 import RewriterConfig\n\n"
          "rewriter_config = RewriterConfig(\n",
          self->code);
    const char *field;
    json_t *value;
    json_object_foreach (config, field, value) {
        fprintf(self->code, "    %s=RewriterConfig.%s,\n", field, json_string_value(value));
    }
    fputs(")\n\n# For tf.compat.v1.Session(config=config):\n"
          "config = tf.compat.v1.ConfigProto()\n"
          "config.graph_options.rewrite_options.CopyFrom(rewriter_config)\n",
          self->code);
    if (json_object_size(options) > 0) {
        fputs("\n# For tf.function, which has no option for memory_optimization:\n"
              "tf.config.optimizer.set_experimental_options(",
              self->code);
        if (!st_source_python(self->code, options))
            st_export_fail(self);
        fputs(")\n", self->code);
    }
    return json_pack("{ss si ss so so}", "format", "steptune-tensorflow-config", "format_version",
                     1, "version", STEPTUNE_VERSION, "rewriter_config", config,
                     "experimental_options", options);
}
