/* The plan that `steptune.torch.apply` takes. docs/tasks/carrying-over.md says how it comes about.
 */
#include "core/text/json.h"
#include "results/export/export.h"
#include "results/export/source.h"
#include "results/export/target.h"

#include <string.h>

static bool prunes(const st_exporter *self) {
    return json_number_value(json_object_get(self->candidate, "pruning")) > 0;
}

static bool prunes_channels(const st_exporter *self) {
    return prunes(self) && strcmp(st_export_choice(self, "pruning_pattern", ""), "channel") == 0;
}

static void note_differences(st_exporter *self) {
    if (!self->proof)
        st_export_note(self, "The time and the peak are not PyTorch's, whose kernels, order of "
                             "work and allocator differ. With --torch, `steptune export` measures "
                             "and checks the plan there.");
    if (st_export_switch(self, "operator_fusion"))
        st_export_note(self,
                       "operator_fusion=true: eager PyTorch fuses nothing. torch.compile makes "
                       "fusions of its own, but it was not measured, so `compile` is off.");
    if (st_export_switch(self, "constant_folding") || st_export_switch(self, "graph_optimization"))
        st_export_note(self, "constant_folding and graph_optimization: eager PyTorch runs the "
                             "model as it is written.");
    if (strcmp(st_export_choice(self, "precision", "fp32"), "bf16") == 0)
        st_export_note(self, "precision=bf16 stored activations and their gradients in 16 bits, "
                             "whereas autocast keeps some in float32, such as those of norms and "
                             "residual sums, and adds a bfloat16 copy of the weights.");
    if (prunes_channels(self))
        st_export_note(self, "pruning_pattern=channel would change the shapes of the parameters, "
                             "so the model stays whole. The trial was run on the smaller one.");
    else if (prunes(self))
        st_export_note(self, "Which weights are pruned is decided again, from those that the model "
                             "has when the plan is applied.");
    st_export_leave_out(self,
                        (const char *const[]){"distillation", "chunked_loss", "sharding", NULL});
}

/* A precision that the user chose takes the place of the script's own TF32 and autocast. Only such
 * a plan needs format 3. */
static json_t *enforce_listed_precision(const st_exporter *self, json_t *plan) {
    if (!st_json_lists(json_object_get(self->workload, "listed"), "precision"))
        return plan;
    return st_json_merge(plan,
                         json_pack("{si sb}", "format_version", 3, "enforce_precision", true));
}

static json_t *translate(st_exporter *self) {
    json_t *plan = json_pack("{ss si ss}", "format", ST_PYTORCH_PLAN_FORMAT, "format_version", 1,
                             "version", STEPTUNE_VERSION);
    if (self->proof && self->proof->is_refitted)
        st_export_note(self, "Which tensors the trial recomputed or swapped: PyTorch keeps other "
                             "ones, so that was decided anew there, for the same budget.");
    else
        plan = st_json_merge(plan, st_export_modules(self));
    plan = st_json_merge(plan, json_pack("{sb sn ss}", "compile", false, "compile_memory_budget",
                                         "compile_backend", "inductor"));
    /* These knobs mean the same in both. An outside runner's candidate may lack some. */
    json_t *knobs =
        json_pack("{si ss sb si ss}", "microbatches", 1, "precision", "fp32",
                  "optimizer_in_backward", false, "pruning", 0, "pruning_pattern", "unstructured");
    json_object_update_existing(knobs, self->candidate);
    if (prunes_channels(self))
        knobs = st_json_put(knobs, "pruning", json_integer(0));
    note_differences(self);
    return enforce_listed_precision(self, st_json_merge(plan, knobs));
}

/* It suits only some loops, so it is the user's to ask for. The first release's results, without
 * "listed", show that only where nothing else was searched. */
static json_t *drop_unasked_stepping(st_exporter *self, json_t *plan) {
    static const char knob[] = "optimizer_in_backward";
    const json_t *searched = json_object_get(json_object_get(self->workload, "knobs"), knob);
    if (!json_is_true(json_object_get(plan, knob)) ||
        st_json_lists(json_object_get(self->workload, "listed"), knob) ||
        (st_json_lists(searched, "true") && !st_json_lists(searched, "false")))
        return plan;
    st_export_note(self,
                   "optimizer_in_backward=true, since --set did not list it: it is wrong in a loop "
                   "that clips, scales or accumulates gradients, or uses DistributedDataParallel. "
                   "Without it all gradients stay alive until the update, so the peak is higher.");
    return st_json_put(plan, knob, json_false());
}

bool st_export_is_for_group(const json_t *plan) {
    return st_export_ran_in_pytorch(plan) && st_json_integer_at(plan, "ranks") > 1;
}

static char *word_loop(st_pool *pool, const json_t *plan, const json_t *workload) {
    const json_t *loop = json_object_get(plan, "loop");
    const char *inputs = json_string_value(json_object_get(loop, "inputs"));
    const char *stars = !inputs                        ? ""
                        : strcmp(inputs, "dict") == 0  ? "**"
                        : strcmp(inputs, "tuple") == 0 ? "*"
                                                       : "";
    long long batches = json_integer_value(json_object_get(loop, "accumulate"));
    const char *indent = batches > 1 ? "        " : "    ";
    double clip_norm = json_number_value(json_object_get(workload, "clip_norm"));
    char backward[128] = "        (loss * part.weight).backward()\n", clip[128] = "", last[64] = "";
    if (batches > 1 && st_export_is_for_group(plan)) /* so that the ranks average only once */
        snprintf(last, sizeof last, ", last=number %% %lld == 0", batches);
    if (batches > 1)
        snprintf(backward, sizeof backward,
                 "        (loss * part.weight / %lld).backward()\n"
                 "    if number %% %lld == 0:\n",
                 batches, batches);
    if (clip_norm > 0)
        snprintf(clip, sizeof clip, "%storch.nn.utils.clip_grad_norm_(model.parameters(), %.15g)\n",
                 indent, clip_norm);
    return st_pool_format(pool,
                          "for %s:\n"
                          "    for part in applied.microbatches(inputs, target%s):\n"
                          "        with applied.autocast():\n"
                          "            loss = loss_function(model(%spart.inputs), part.target)\n"
                          "%s%s%soptimizer.step()\n%soptimizer.zero_grad()",
                          batches > 1 ? "number, (inputs, target) in enumerate(loader, 1)"
                                      : "inputs, target in loader",
                          last, stars, backward, clip, indent, indent);
}

/* What puts a plan into the trainer that it was tuned in, on either side of the plan. */
typedef struct {
    const char *name;
    const char *before_ranks, *after_ranks; /* How a user starts so many. */
    const char *before, *after;
} trainer_lines;

static const trainer_lines trainers[] = {
    {"transformers", "torchrun --nproc-per-node ", "", "steptune.transformers.apply(trainer, ",
     ")\ntrainer.train()"},
    {"lightning", "Trainer(devices=", ")",
     "trainer.callbacks.append(steptune.lightning.PlanCallback(",
     "))\n# Then call trainer.fit as before."},
};

static const trainer_lines *trainer_of(const json_t *plan) {
    const char *name = json_string_value(json_object_get(json_object_get(plan, "loop"), "trainer"));
    for (size_t i = 0; name && i < ST_COUNT(trainers); i++)
        if (strcmp(name, trainers[i].name) == 0)
            return &trainers[i];
    return NULL;
}

bool st_export_is_for_trainer(const json_t *plan) {
    return trainer_of(plan) != NULL;
}

static char *word_trainer(st_pool *pool, const char *argument, const json_t *plan) {
    const trainer_lines *trainer = trainer_of(plan);
    long long ranks = st_json_integer_at(plan, "ranks");
    char start[128] = "";
    if (st_export_is_for_group(plan))
        snprintf(start, sizeof start, "# Train on %lld ranks, as with %s%lld%s.\n", ranks,
                 trainer->before_ranks, ranks, trainer->after_ranks);
    return st_pool_format(pool, "%simport steptune.%s\n%s%s%s", start, trainer->name,
                          trainer->before, argument, trainer->after);
}

char *st_export_pytorch_script(st_pool *pool, const char *argument, const json_t *plan,
                               const json_t *workload) {
    if (trainer_of(plan))
        return word_trainer(pool, argument, plan);
    bool is_group = st_export_is_for_group(plan);
    long long ranks = st_json_integer_at(plan, "ranks");
    const char *loop = word_loop(pool, plan, workload);
    const char *start =
        !is_group
            ? ""
            : st_pool_format(
                  pool,
                  "# Start %lld ranks: torchrun --nproc-per-node %lld train.py, or srun -n %lld.\n"
                  "# apply starts their process group. Give each rank batches of its own.\n",
                  ranks, ranks, ranks);
    return loop && start
               ? st_pool_format(
                     pool, "%sapplied = steptune.torch.apply(model, %s, optimizer=optimizer)\n%s%s",
                     start, argument,
                     is_group ? "model, optimizer = applied.model, applied.optimizer\n" : "", loop)
               : NULL;
}

json_t *st_export_to_pytorch(st_exporter *self) {
    /* json_copy would leave out what memory does not suffice for. */
    json_t *plan = self->from_pytorch ? st_json_merge(json_object(), json_incref(self->plan))
                                      : translate(self);
    return drop_unasked_stepping(self, plan);
}

json_t *st_export_pytorch(st_exporter *self) {
    json_t *plan = self->proof ? st_json_merge(json_object(), json_incref(self->proof->plan))
                               : st_export_to_pytorch(self);
    json_object_del(plan, "candidate"); /* `apply` has no use for it */
    double clip_norm = json_number_value(json_object_get(self->workload, "clip_norm"));
    if (!trainer_of(self->plan))
        fprintf(self->code, "%simport steptune.torch\n\n", clip_norm > 0 ? "import torch\n\n" : "");
    fputs("plan = ", self->code);
    if (!st_source_python(self->code, plan))
        st_export_fail(self);
    const char *script = st_export_pytorch_script(&self->pool, "plan", self->plan, self->workload);
    if (script)
        fprintf(self->code, "\n%s\n", script);
    else
        st_export_fail(self);
    return plan;
}
