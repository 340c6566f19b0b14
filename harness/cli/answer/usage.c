/* Words the commands from a run's stored settings. */
#include "harness/cli/answer/usage.h"

#include "core/program.h"
#include "core/text/json_io.h"
#include "harness/cli/answer/command.h"
#include "harness/cli/answer/naming.h"
#include "results/export/export.h"

#include <inttypes.h>

#define PLAN_FILE "\"plan.json\"" /* as Python spells it */

static st_texts word_export(st_writer *self, const char *target, bool is_alone) {
    st_texts command = st_begin_command(self, "export", 1);
    st_add_part(self, &command, &self->path, 1);
    st_add_option(self, &command, "--to", target);
    if (!is_alone || !self->results->complete) /* the best may yet change */
        st_add_option(self, &command, "--trial",
                      st_phrase(self, "%" PRId64, self->answer->point.best->id));
    ST_WRITER_PUSH(self, &command, "> plan.json");
    return command;
}

static st_texts word_run(st_writer *self) {
    const st_trial_row *best = self->answer->point.best;
    st_texts command = st_begin_command(self, "run", best->ranks);
    st_add_workload(self, &command, best);
    st_add_option(self, &command, "--plan", "plan.json");
    return command;
}

/* One line will do, unless the loop has to cut the batch, enter the plan's autocast, or take the
 * model and optimizer of a group, or is a trainer's. */
static const char *word_script(st_writer *self) {
    const st_trial_row *best = self->answer->point.best;
    json_t *plan = NULL;
    self->out_of_memory |= !st_json_parse(st_results_find_plan(self->results, best->id), &plan);
    st_candidate candidate;
    bool is_brief = !st_export_is_for_group(plan) && !st_export_is_for_trainer(plan) &&
                    st_read_candidate(self, best->candidate, &candidate) &&
                    candidate.values[ST_KNOB_MICROBATCHES] == 1 &&
                    candidate.values[ST_KNOB_PRECISION] == ST_PRECISION_FP32;
    const char *script =
        is_brief ? "steptune.torch.apply(model, " PLAN_FILE ", optimizer=optimizer)"
                 : st_kept(self,
                           st_export_pytorch_script(self->pool, PLAN_FILE, plan,
                                                    st_settings_of_workload(self->settings, best)));
    json_decref(plan);
    return script;
}

void st_add_usage(st_writer *self, bool is_alone, bool has_siblings) {
    bool in_pytorch = st_ran_in_pytorch(self);
    const char *which = !has_siblings
                            ? "it"
                            : st_phrase(self, "the plan for %s",
                                        st_format_bytes(self->answer->point.budget_bytes).text);
    st_next_step step = {.purpose = st_phrase(self, "To use %s:", which)};
    if (in_pytorch) {
        st_next_step script = {.purpose =
                                   st_phrase(self, "To use %s, put this in your script:", which),
                               .script = word_script(self)};
        ST_WRITER_PUSH(self, &self->answer->next, script);
        step.purpose = "and save the plan that it loads:";
    }
    st_texts export = word_export(self, in_pytorch ? "pytorch" : "plan", is_alone);
    ST_WRITER_PUSH(self, &step.commands, export);
    if (!self->runner) {
        st_texts run = word_run(self);
        ST_WRITER_PUSH(self, &step.commands, run);
    }
    ST_WRITER_PUSH(self, &self->answer->next, step);
}
