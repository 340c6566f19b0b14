/* What the targets of an export work with. */
#pragma once

#include "results/export/proof.h"
#include "results/results.h"

#include <jansson.h>
#include <stdio.h>

#define ST_PYTORCH_PLAN_FORMAT "steptune-pytorch-plan"

/* Failures to get memory stick: they leave `notes` NULL, or the stream in error. */
typedef struct {
    st_pool pool;
    const st_trial_row *trial;
    json_t *plan, *candidate, *measured;
    json_t *settings, *workload;  /* as stored, of the run and of the trial's; may be NULL */
    const st_export_proof *proof; /* or NULL */
    const char *log_level;
    bool from_executor; /* the plan is one of steptune's own executor */
    bool from_pytorch;  /* or one that PyTorch ran */
    json_t *notes;      /* sentences on what is not carried over */
    FILE *code;         /* the snippet, below the comment that opens it */
} st_exporter;

/* Each writes its code and its notes, and returns its own members of the document. */
json_t *st_export_pytorch(st_exporter *self);
json_t *st_export_tensorflow(st_exporter *self);
json_t *st_export_burn(st_exporter *self);

/* The trial's plan for PyTorch and its notes, without any code. */
json_t *st_export_to_pytorch(st_exporter *self);

/* What the targets share: notes.c. */

/* Makes the export fail, for lack of memory. */
void st_export_fail(st_exporter *self);

void st_export_note(st_exporter *self, const char *format, ...) ST_PRINTF(2);

/* Notes each of these knobs that is on, with what users can do by hand. The list ends with NULL. */
void st_export_leave_out(st_exporter *self, const char *const *names);

const char *st_export_choice(const st_exporter *self, const char *knob, const char *otherwise);
bool st_export_switch(const st_exporter *self, const char *knob);

/* Whether a plan that PyTorch ran decides tensor by tensor, and not by modules. */
bool st_export_has_graphs(const json_t *plan);

/* "a, b, c" from an array of strings, in the pool. NULL stands for an array that memory did not
 * suffice for. */
const char *st_export_join(st_exporter *self, const json_t *names);

/* The plan's decisions as three arrays of module paths, under `checkpoint`, `selective` and
 * `offload`: modules.c. Notes what these lack. */
json_t *st_export_modules(st_exporter *self);

/* Side effects are random numbers and batch norm, through which a module's second run differs from
 * its first or leaves a trace. The first release and outside runners do not record them. */
typedef enum {
    ST_NO_SIDE_EFFECTS,
    ST_SIDE_EFFECTS,
    ST_UNKNOWN_SIDE_EFFECTS,
    ST_SIDE_EFFECTS_COUNT
} st_side_effects;

st_side_effects st_export_side_effects(const st_exporter *self, const json_t *module);
