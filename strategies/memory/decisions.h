/* The decisions from which a schedule follows, and what they would cost in memory. */
#pragma once

#include "strategies/lower/lower.h"
#include "strategies/memory/checkpoint/checkpoint.h"

typedef struct {
    const st_lowering *lowering;
    st_checkpointing checkpoints;
    st_schedule order;
    bool optimizer_in_backward;
} st_decisions;

st_status st_decisions_schedule(st_pool *pool, const st_decisions *decisions, st_schedule *schedule,
                                st_error *error);

/* The most bytes alive at once. */
st_status st_decisions_peak(const st_decisions *decisions, int64_t *bytes, st_error *error);

/* The heuristics. Each changes the decisions only where that lowers the peak. */
st_status st_reorder(st_decisions *decisions, st_error *error);
st_status st_recompute_cheap_groups(st_decisions *decisions, st_error *error);
