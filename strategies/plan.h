/* What the planner is asked, a problem, and what it answers, a plan: a candidate with every
 * decision made, down to the program that a device runs. planner.h makes plans, and plan_file.h
 * saves them. */
#pragma once

#include "core/program.h"
#include "strategies/cost.h"
#include "strategies/knobs.h"
#include "strategies/lower/swaps.h"
#include "strategies/step/probes.h"
#include "suite/workload.h"

#define ST_NO_BUDGET INT64_MAX

typedef enum {
    ST_TO_TRAIN,
    ST_TO_PROBE,    /* measures gradient flow, and updates no parameter */
    ST_TO_VALIDATE, /* only computes the task's loss, as in inference */
} st_purpose;

typedef struct {
    const st_workload *workload; /* must outlive the plan */
    const st_target *target;
    int64_t budget_bytes;
    int ranks; /* of a data-parallel step; 0 counts as 1 */
    st_purpose purpose;
    int loss_chunks; /* for the logits, however small; 0 goes by their size */
} st_problem;

typedef struct {
    int64_t nodes; /* of the training graph */
    int64_t planned_peak_bytes;
    int64_t live_peak_bytes;   /* the same without packing gaps */
    int64_t lower_bound_bytes; /* no plan of this training graph has a smaller arena */
    int64_t persistent_bytes;  /* parameters and optimizer state */
    int64_t peak_bytes_by_kind[ST_MEMORY_KIND_COUNT];
    int64_t swapped_bytes;
    int64_t parameters; /* trained elements */
    double sparsity;    /* that pruning reached */
    double flops;       /* of a step, without recomputation */
    double recomputed_flops;
    st_step_estimate estimate;
    double plan_seconds;
} st_plan_summary;

typedef struct {
    st_pool pool;
    st_candidate candidate;
    st_graph *graph; /* the training graph */
    st_layouts layouts;
    st_schedule schedule;
    uint64_t buffers_fingerprint; /* before any swap */
    st_swaps swaps;
    st_program program;
    const char *lacking_kernel; /* one that its file names, but that it could not use; or NULL */
    st_plan_summary summary;
    st_layers layers; /* of a probe; the tensors that it points to are gone */
} st_plan;

static inline double st_plan_rounding(const st_plan *plan) {
    return st_precision_rounding((st_precision)plan->candidate.values[ST_KNOB_PRECISION]);
}

void st_plan_destroy(st_plan *plan);
