/* What the CUDA device makes of matmuls. The stand-in module exports these for tests to look up,
 * since it hides the device's own functions. */
#pragma once

#include "core/program.h"

typedef struct {
    /* The kernel, what it takes of the epilogue, and then the links that are left to a generated
     * kernel: "cublaslt bias, then gelu". */
    char text[256];
    int library_calls;
    bool allows_tf32;
} standin_choice;

typedef standin_choice standin_chooser(const st_target *target, const st_instruction *call);

__attribute__((visibility("default"))) standin_chooser standin_matmul_choice;

/* Of this process so far. */
typedef struct {
    int heuristics;
    int matmuls[UINT8_MAX + 1]; /* by cublasLtEpilogue_t */
} standin_tally;

__attribute__((visibility("default"))) extern standin_tally standin_cublaslt_tally;
