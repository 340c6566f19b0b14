/* Lends the solver of "strategies/solver/problem.h" to the PyTorch runner, as a command of its own.
 *
 * Each line of the input is a problem, in the words of that header:
 *
 *   {"values": [{"bytes": 8, "kept": false}, ...],
 *    "nodes": [{"cost": 0.5, "workspace_bytes": 0, "inputs": [], "outputs": [0], "once": false,
 *               "after": []}, ...],
 *    "starts": [[0, 1, 0, 2], ...], "budget_bytes": 100, "seed": 0, "moves": 0}
 *
 * Each line of the output is its solution: {"runs": [0, 1, 0, 2], "peak_bytes": 96}. */
#pragma once

#include "core/base/error.h"

#include <stdio.h>

#define ST_SOLVE_COMMAND "internal-solve"

st_status st_solve_lines(FILE *input, FILE *output, st_error *error);
