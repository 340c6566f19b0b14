/* The host's side of gpu/packs.cuh and gpu/teams.cuh: how wide a kernel's packs are, and how its
 * threads share the work. A pack is the neighbouring elements that a thread moves in one access,
 * and a team the threads that share a row. Where operands lie is not known while planning, so a
 * workspace is sized for the widest packs that the shape allows, and must do for narrower ones too.
 */
#pragma once

#include "kernels/cuda/kernel.h"

/* How many elements make 128 bits, if `run` neighbours divide into such packs, and else 1. */
int st_cuda_width(st_dtype dtype, int64_t run);

/* Whether each `data[i]` whose bit is set in `operands` may start a pack. */
bool st_cuda_are_aligned(const st_gpu_arguments *arguments, uint32_t operands);

/* For one `side` of a walk: whether all its steps, from `first_axis` out, are whole packs. */
bool st_cuda_steps_by_packs(const st_gpu_walk *walk, int side, int first_axis, int width);

/* Whether its innermost axis, too, is made of whole packs. */
bool st_cuda_walks_in_packs(const st_gpu_walk *walk, int side, int width);

/* A team for each of `rows`, in which a thread has at most `per_thread` of a row's `packs` if a
 * block is enough for that. Few rows get larger teams, to occupy more multiprocessors. */
int st_cuda_team_along(const st_cuda *cuda, int64_t rows, int64_t packs, int per_thread);

/* A team that lies across some of a row's `packs`, for work down the columns. */
int st_cuda_team_across(int64_t packs, int width);

/* Into how many parts to split work that has `blocks` blocks, in which a thread would otherwise
 * take `turns` turns, so that every multiprocessor has some. */
int st_cuda_splits(const st_cuda *cuda, int64_t blocks, int64_t turns);

/* reduce.c: the call's output, which is dense, from so many like it at the workspace's start. */
st_status st_cuda_add_sum_of_splits(st_cuda_call *call, int64_t splits, st_error *error);
