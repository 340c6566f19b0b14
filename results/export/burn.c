/* Burn's checkpoint strategy, of which a whole model has one, and its autodiff log level. */
#include "results/export/target.h"

#include <string.h>

#define TOML_TABLE "[autodiff]\n"
#define TOML_LOGGER "logger = { level = \"%s\"%s }\n"

static bool saves_memory(const st_exporter *self) {
    const char *checkpoint = st_export_choice(self, "checkpoint", "none");
    if (self->from_pytorch)
        return st_export_has_graphs(self->plan) ||
               json_array_size(json_object_get(self->plan, "checkpoint")) > 0 ||
               json_array_size(json_object_get(self->plan, "selective")) > 0;
    /* The solver recomputes nothing where the budget is ample. */
    return self->trial->recomputed_flops > 0 ||
           (strcmp(checkpoint, "none") != 0 && strcmp(checkpoint, "solver") != 0);
}

static void note_differences(st_exporter *self, bool balanced) {
    const char *checkpoint = st_export_choice(self, "checkpoint", "none");
    const char *mem_opt = st_export_choice(self, "mem_opt", "no_mem_opt");
    if (balanced && strcmp(checkpoint, "balanced") != 0)
        st_export_note(self,
                       "checkpoint=%s: BalancedCheckpointing is the nearest that Burn has. It "
                       "recomputes memory-bound operations everywhere, and never a matmul or a "
                       "convolution, so it may need more memory.",
                       checkpoint);
    if (strcmp(mem_opt, "no_mem_opt") != 0)
        st_export_note(self, "mem_opt=%s: Burn has no such setting, and swaps nothing.", mem_opt);
    if (self->from_executor)
        st_export_note(
            self,
            "operator_fusion=%s, constant_folding and graph_optimization: Burn rewrites operations "
            "only with its Cargo feature `fusion`, on the backends that have it.",
            st_export_switch(self, "operator_fusion") ? "true" : "false");
    st_export_note(self, "The time, the peak and the budget: nothing was measured in Burn.");
    st_export_leave_out(self, (const char *const[]){"microbatches", "optimizer_in_backward",
                                                    "precision", "pruning", "distillation",
                                                    "compile", "chunked_loss", "sharding", NULL});
}

json_t *st_export_burn(st_exporter *self) {
    bool balanced = saves_memory(self);
    const char *strategy = balanced ? "BalancedCheckpointing" : "NoCheckpointing";
    const char *sink = strcmp(self->log_level, "disabled") == 0 ? "" : ", stderr = true";
    note_differences(self, balanced);
    fprintf(self->code,
            "use burn::backend::Autodiff;\n"
            "use burn::backend::autodiff::checkpoint::strategy::%s;\n\n"
            "type Training<B> = Autodiff<B, %s>;\n\n"
            "// From Burn 0.22 on, the device holds the strategy instead:\n"
            "//     let device = Device::default().autodiff()%s;\n\n"
            "// In burn.toml:\n"
            "//     " TOML_TABLE "//     " TOML_LOGGER,
            strategy, strategy, balanced ? ".gradient_checkpointing()" : "", self->log_level, sink);
    return json_pack("{ss si ss ss ss so}", "format", "steptune-burn-config", "format_version", 1,
                     "version", STEPTUNE_VERSION, "checkpoint_strategy", strategy,
                     "autodiff_log_level", self->log_level, "burn_toml",
                     json_sprintf(TOML_TABLE TOML_LOGGER, self->log_level, sink));
}
