/* What became of a trial in PyTorch, where it passed the check. */
#pragma once

#include "results/columns.h"

typedef struct {
    st_trial_row row; /* with PyTorch's figures */
    json_t *plan;     /* that ran */
    json_t *settings; /* of that run, as results would store them */
    const char *host;
    bool is_refitted; /* PyTorch's runner chose what to recompute and offload */
    json_t *notes;    /* sentences on what had to be given up there */
} st_export_proof;
