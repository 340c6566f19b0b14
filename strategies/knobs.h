/* The knobs. Parsing, help, the search space and the results' columns all follow from one table. */
#pragma once

#include "core/text/names.h"
#include "core/text/units.h"

#include <jansson.h>

typedef enum {
    ST_KNOB_CHECKPOINT,
    ST_KNOB_MEM_OPT,
    ST_KNOB_OPERATOR_FUSION,
    ST_KNOB_CONSTANT_FOLDING,
    ST_KNOB_GRAPH_OPTIMIZATION,
    ST_KNOB_PRUNING,
    ST_KNOB_PRUNING_PATTERN,
    ST_KNOB_DISTILLATION,
    ST_KNOB_OPTIMIZER_IN_BACKWARD,
    ST_KNOB_PRECISION,
    ST_KNOB_SOLVER_SEED,
    ST_KNOB_MICROBATCHES,
    ST_KNOB_COMPILE,
    ST_KNOB_COMPILE_MEMORY_BUDGET,
    ST_KNOB_COUNT
} st_knob;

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

/* A setting of every knob. A choice is held as its index, and true as 1. */
typedef struct {
    double values[ST_KNOB_COUNT];
} st_candidate;

st_candidate st_candidate_default(void);

/* What gradients are checked against: no recomputation and no rewrite. */
st_candidate st_candidate_plainest(void);

bool st_candidate_equal(const st_candidate *a, const st_candidate *b);

/* Whether it changes the model, so that its gradients are not the reference's. */
bool st_candidate_is_lossy(const st_candidate *candidate);

/* The same model as the candidate's, lossy or not, in the plainest plan. */
st_candidate st_candidate_plainest_like(const st_candidate *candidate);

st_status st_knob_parse(const char *name, st_knob *knob, st_error *error);
bool st_knob_is_lossy(st_knob knob);
bool st_knob_is_outside(st_knob knob); /* only an outside runner can heed it */
const char *st_knob_name(st_knob knob);
const char *st_knob_summary(st_knob knob);
st_label st_knob_format(st_knob knob, double value);
void st_knob_format_choices(st_knob knob, char *text, size_t capacity); /* the default first */
st_status st_knob_parse_value(st_knob knob, const char *text, double *value, st_error *error);
st_status st_knob_value_from_json(st_knob knob, const json_t *json, double *value, st_error *error);

/* The values that are searched unless the user lists others, the default first. */
int st_knob_choice_count(st_knob knob);
double st_knob_choice(st_knob knob, int index);

/* "checkpoint=block": the knobs that differ from their defaults, and always the first. */
void st_candidate_format(const st_candidate *candidate, char *text, size_t capacity);

/* An object with the knobs in the table's order, but for outside ones that are off. NULL when
 * memory runs out. */
json_t *st_candidate_to_json(const st_candidate *candidate);
json_t *st_candidate_to_full_json(const st_candidate *candidate); /* with those too */

/* A knob that is left out has the value that turns it off, as in the release that lacked it. */
st_status st_candidate_from_json(const json_t *object, st_candidate *candidate, st_error *error);

enum { ST_MAX_KNOB_VALUES = 32 };

/* The values that the user listed. `{0}` lists none. */
typedef struct {
    int counts[ST_KNOB_COUNT];
    double values[ST_KNOB_COUNT][ST_MAX_KNOB_VALUES];
} st_space;

/* Takes "KNOB=A" or "KNOB=A,B,C". */
st_status st_space_set(st_space *space, const char *setting, st_error *error);

/* Lists one more value. */
st_status st_space_add(st_space *space, st_knob knob, const char *text, st_error *error);

bool st_space_lists(const st_space *space, st_knob knob, double value);

/* The one candidate, with defaults for the knobs not set. Fails if a knob has several values. */
st_status st_space_single(const st_space *space, st_candidate *candidate, st_error *error);

/* The candidates to search: a knob that is not set takes all its values, or if it is
 * lossy its default. */
int64_t st_space_size(const st_space *space);
st_candidate st_space_at(const st_space *space, int64_t index);
