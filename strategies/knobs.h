/* Knobs are the choices that steptune searches, such as which activations to recompute. A candidate
 * has a value for each, and a space has a list of values for each. Parsing, help, the search and
 * the results' columns all follow from one table, in knobs.c. */
#pragma once

#include "core/text/names.h"
#include "core/text/units.h"
#include "strategies/choices.h"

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
    ST_KNOB_CHUNKED_LOSS,
    ST_KNOB_SHARDING,
    ST_KNOB_SHARD_RANKS,
    ST_KNOB_COUNT
} st_knob;

/* What a search needs to know of a knob. */
typedef enum {
    ST_CLASS_MEMORY,    /* trades time for memory. These act together, and are varied together */
    ST_CLASS_SHARDING,  /* divides weights and state among ranks, which no memory knob can shrink */
    ST_CLASS_REWRITE,   /* improves the graph, and is seldom worth turning off */
    ST_CLASS_EXECUTION, /* any other way to compute the same step */
    ST_CLASS_ROUNDING,  /* changes the arithmetic, so only the user may choose it */
    ST_CLASS_LOSSY,     /* changes the model, likewise */
} st_knob_class;

/* In place of a knob's thriftiest value: which saves most depends on the model. */
#define ST_TRY_EACH (-1.0)

/* A value for every knob. A choice is held as its index, and true as 1. */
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
st_knob_class st_knob_class_of(st_knob knob);
double st_knob_thriftiest(st_knob knob); /* the value that saves most memory, or ST_TRY_EACH */
bool st_knob_is_outside(st_knob knob);   /* only an outside runner can heed it */
const char *st_knob_name(st_knob knob);
const char *st_knob_summary(st_knob knob);
st_label st_knob_format(st_knob knob, double value);
void st_knob_format_choices(st_knob knob, char *text, size_t capacity); /* the default first */
st_status st_knob_parse_value(st_knob knob, const char *text, double *value, st_error *error);
st_status st_knob_value_from_json(st_knob knob, const json_t *json, double *value, st_error *error);

/* The values that our own runner searches unless the user lists others, the default first. */
int st_knob_choice_count(st_knob knob);
double st_knob_choice(st_knob knob, int index);

/* "checkpoint=block": the knobs that differ from their defaults, and always the first. */
void st_candidate_format(const st_candidate *candidate, char *text, size_t capacity);

/* These return NULL when memory runs out. The first has every knob, in the table's order. The
 * second is for our own executor's files, which leave out the outside knobs while they are off. */
json_t *st_candidate_to_full_json(const st_candidate *candidate);
json_t *st_candidate_to_json(const st_candidate *candidate);
json_t *st_knob_value_to_json(st_knob knob, double value);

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
bool st_space_holds(const st_space *space,
                    const st_candidate *candidate); /* lists all its values */

/* Makes `value` the knob's only one. */
void st_space_fix(st_space *space, st_knob knob, double value);

/* The knobs that list values, and those as texts. NULL when memory runs out. */
json_t *st_space_to_json(const st_space *space);

/* The one candidate, with defaults for the knobs not set. Fails if a knob has several values. */
st_status st_space_single(const st_space *space, st_candidate *candidate, st_error *error);

/* The combinations of values, in which the first knob varies fastest. A knob that lists none takes
 * those of `st_knob_choice`. The size stops at INT64_MAX. */
int64_t st_space_size(const st_space *space);
st_candidate st_space_at(const st_space *space, int64_t index);
