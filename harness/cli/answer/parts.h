/* What the answer for one workload and budget consists of. */
#pragma once

#include "results/analysis/curve.h"

/* Something for the user to do. */
typedef struct {
    const char *purpose; /* ends in a colon if a script or commands follow */
    const char *script;  /* lines of Python, or NULL */
    /* Each is in parts, quoted for a shell, between which a line may be broken. */
    ST_LIST(st_texts) commands;
} st_next_step;

typedef ST_LIST(st_next_step) st_next_steps;

typedef struct {
    st_curve_point point;
    const char *plan;   /* what the winner does; NULL without one */
    st_texts sentences; /* the first is the verdict */
    st_next_steps next;
} st_answer_of_budget;
