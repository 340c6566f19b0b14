/* What a plan does, in a few words: "recomputes 4 of 12 blocks, 2 microbatches". */
#pragma once

#include "strategies/plan.h"

typedef struct {
    char text[256];
} st_description;

/* From the plan's decisions, so a knob that decided nothing is left out. */
st_status st_describe_plan(const st_plan *plan, st_description *description, st_error *error);

/* What is known of a plan that is not at hand. */
typedef struct {
    st_candidate candidate;
    int64_t swapped_bytes;
    double recomputed_flops; /* NaN if unknown */
    bool names_mem_opt;      /* its runner may do more for that knob than these figures show */
} st_plan_outline;

/* From the knobs that differ from their defaults. */
st_description st_describe_outline(const st_plan_outline *outline);
