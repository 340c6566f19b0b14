/* Carries a trial's plan over to another program. Each target is a row of the table in export.c and
 * a file of its own. */
#pragma once

#include "core/text/names.h"
#include "results/results.h"

#include <jansson.h>

st_names st_export_names(void);

/* Whether users of the target mostly want the snippet, rather than the whole document. */
bool st_export_is_snippet(int target);

/* The document for that target. Unless it is the plan file itself, it has `measured`,
 * `not_carried_over` and `snippet`. `log_level` is the name of the autodiff log's. NULL when memory
 * runs out. */
json_t *st_export(int target, const st_results *results, const st_trial_row *trial, json_t *plan,
                  const char *log_level);

/* The lines of Python that train with `applied`, as the loop that was measured did. A plan that
 * PyTorch ran describes it under "loop". `workload` is the trial's entry in the settings. NULL when
 * memory runs out. */
char *st_export_pytorch_loop(st_pool *pool, const json_t *plan, const json_t *workload);
