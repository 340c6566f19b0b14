/* Carries a trial's plan over to another program. Each target is a row of the table in export.c and
 * a file of its own. */
#pragma once

#include "core/text/names.h"
#include "results/export/proof.h"
#include "results/results.h"

#include <jansson.h>

st_names st_export_names(void);

/* Whether users of the target mostly want the snippet, rather than the whole document. */
bool st_export_is_snippet(int target);

bool st_export_is_pytorch(int target);

/* Whether the plan is one that PyTorch ran. Any other is translated. */
bool st_export_ran_in_pytorch(const json_t *plan);

/* Whether a workload, as the settings store it, had a budget other than the free memory. */
bool st_export_had_budget(const json_t *workload);

/* The document for that target. Unless it is the plan file itself, it has `measured`,
 * `not_carried_over` and `snippet`. `log_level` is the name of the autodiff log's. NULL when memory
 * runs out. */
json_t *st_export(int target, const st_results *results, const st_trial_row *trial, json_t *plan,
                  const char *log_level);

/* Of the document for PyTorch, only the plan and its `candidate`. NULL when memory runs out. */
json_t *st_export_pytorch_plan(const st_results *results, const st_trial_row *trial, json_t *plan);

/* The document for PyTorch, with the plan and the figures of the proof. NULL when memory runs out.
 */
json_t *st_export_proved(const st_results *results, const st_trial_row *trial, json_t *plan,
                         const st_export_proof *proof);

/* Whether it is a plan that PyTorch made for several ranks, sharded or not. */
bool st_export_is_for_group(const json_t *plan);

/* Whether it was tuned in a trainer, such as Hugging Face's, and not for a loop of the user's. */
bool st_export_is_for_trainer(const json_t *plan);

/* The lines of Python that apply a plan and train, as the loop that was measured did. `argument` is
 * the Python that names the plan. A plan that PyTorch ran describes the loop under "loop".
 * `workload` is the trial's entry in the settings. NULL when memory runs out. */
char *st_export_pytorch_script(st_pool *pool, const char *argument, const json_t *plan,
                               const json_t *workload);
