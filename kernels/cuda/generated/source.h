/* Writes the CUDA source of the kernel for a chain, which is several elementwise operations in one
 * pass over memory, with its sizes and strides as constants. It needs no GPU and no header, and is
 * also valid C once its few CUDA words are defined. */
#pragma once

#include "kernels/cuda/generated/sweep.h"

/* The kernel is "chain", and its one argument starts with the pointers to the outputs and then the
 * inputs. The caller frees the text, which is NULL if an operation is lacking or memory runs out.
 */
char *st_chain_source(const st_chain *chain, const st_sweep *sweep, const st_operand *outputs,
                      int output_count, const st_operand *inputs);
