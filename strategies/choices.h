/* The values of the knobs that say how memory is saved: checkpoint, mem_opt and sharding. */
#pragma once

/* The values of checkpoint. */
typedef enum {
    ST_CHECKPOINT_NONE,
    ST_CHECKPOINT_BALANCED,
    ST_CHECKPOINT_BLOCK,
    ST_CHECKPOINT_SQRT,
    ST_CHECKPOINT_SOLVER,
} st_checkpoint_choice;

/* The values of mem_opt, numbered as in TensorFlow's RewriterConfig.MemOptType. */
typedef enum {
    ST_DEFAULT_MEM_OPT,
    ST_NO_MEM_OPT,
    ST_MEM_OPT_MANUAL,
    ST_MEM_OPT_HEURISTICS,
    ST_MEM_OPT_SWAPPING,
    ST_MEM_OPT_RECOMPUTATION,
    ST_MEM_OPT_SCHEDULING,
    ST_MEM_OPT_COUNT
} st_mem_opt;

/* The values of sharding: the stages of ZeRO (Rajbhandari et al., 2020). Each divides one more
 * thing among the ranks of a group. */
typedef enum {
    ST_SHARDING_NONE,
    ST_SHARDING_ZERO1, /* the optimizer's state */
    ST_SHARDING_ZERO2, /* and the gradients */
    ST_SHARDING_ZERO3, /* and the weights */
    ST_SHARDING_COUNT
} st_sharding;
