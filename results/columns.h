/* The rows of the results, and the tables of their columns. The HDF5 file, the journal, JSON, CSV
 * and what is taken from a runner's replies all follow from those tables, so a new column is a
 * field here and a row in columns.c. docs/reference/results.md says what each holds.
 *
 * A value that was not measured is NaN, or -1 in an integer. All text is UTF-8, and none is NULL.
 */
#pragma once

#include "core/base/pool.h"

#include <jansson.h>

typedef enum {
    ST_STATUS_OK,
    ST_STATUS_OVER_BUDGET,
    ST_STATUS_WRONG,
    ST_STATUS_CRASHED,
    ST_STATUS_OUT_OF_MEMORY,
    ST_STATUS_TIMEOUT,
    ST_STATUS_DUPLICATE,
    ST_STATUS_SKIPPED,
    ST_STATUS_COUNT
} st_row_status;

extern const char *const st_row_status_names[ST_STATUS_COUNT];

static inline bool st_is_failure(st_row_status status) {
    return status >= ST_STATUS_WRONG && status <= ST_STATUS_TIMEOUT;
}

typedef struct {
    const char *version, *command, *created, *slurm_job_id, *objective;
    const char *settings; /* JSON */
} st_run_row;

typedef struct {
    int64_t id;
    const char *workload;
    int64_t setup, budget_bytes, batch, ranks;
    const char *candidate;   /* a JSON object, whose members become the knobs' columns */
    const char *description; /* what its plan does, in the runner's words */
    st_row_status status;
    const char *message;
    int64_t duplicate_of, rank, attempt, visits;
    double step_ms, step_ms_low, step_ms_high;
    double forward_ms, backward_ms, optimizer_ms;
    double swap_wait_ms, communication_ms, adjustment, samples_per_second;
    double predicted_ms, predicted_step_ms;
    const char *cost_source;
    int64_t lower_bound_bytes;
    int64_t planned_peak_bytes, measured_peak_bytes, swapped_bytes;
    double flops, recomputed_flops, clock_mhz;
    double tflops_per_second, share_of_peak; /* the recorder works these out */
    double gradient_error, gradient_tolerance, loss;
    int64_t parameters;
    double sparsity, validation_loss, loss_increase;
    double vanishing_gradient_score, exploding_gradient_score;
    bool throttled, excluded, finalist, tied, pareto, best;
} st_trial_row;

/* The trial that first had this one's program. */
static inline int64_t st_original_of(const st_trial_row *trial) {
    return trial->duplicate_of >= 0 ? trial->duplicate_of : trial->id;
}

/* What a winner is set against. The first four are what people would do by hand. */
typedef enum {
    ST_BASELINE_PLAIN,        /* nothing is done to save memory */
    ST_BASELINE_EVERY_BLOCK,  /* every block is checkpointed */
    ST_BASELINE_MICROBATCHES, /* the fewest that fit; if none do alone, with every block too */
    ST_BASELINE_SHARDED,      /* on a group: fully sharded, and nothing else */
    ST_BASELINE_NO_BUDGET,    /* the winner's other knobs, with nothing done to save memory */
    ST_BASELINE_MORE_MEMORY,  /* the next larger plan that promises to be faster */
    ST_BASELINE_COUNT
} st_baseline_kind;

enum { ST_BASELINES_BY_HAND = ST_BASELINE_SHARDED + 1 };

extern const char *const st_baseline_names[ST_BASELINE_COUNT];

/* One baseline of one workload and budget that has a winner. */
typedef struct {
    int64_t id;
    const char *workload;
    int64_t budget_bytes;
    const char *kind;      /* one of `st_baseline_names` */
    const char *candidate; /* a JSON object */
    const char *description;
    int64_t trial; /* that has its program and its samples; -1 if it was outside the search */
    int64_t batch;
    st_row_status status; /* `ok` if it was timed; else `message` says why not */
    const char *message;
    int64_t planned_peak_bytes;
    int64_t measured_peak_bytes; /* only of a runner that is held to it */
    double step_ms;
    /* Its time for a sample over the winner's, with a 95% interval. All are 1 for the winner. */
    double ratio, ratio_low, ratio_high;
    double predicted_ratio; /* by the planner */
} st_baseline_row;

typedef struct {
    int64_t id, trial, rank, visit, step;
    double forward_ms, backward_ms, optimizer_ms, swap_wait_ms, communication_ms, clock_mhz;
    bool throttled;
    double waiting_share, neighbour_share, stolen_share; /* of its visit, by its rank */
    int64_t measured_peak_bytes;                         /* likewise */
} st_sample_row;

typedef struct {
    int64_t rank, attempt;
    const char *host, *device;
    int64_t threads, free_bytes;
    const char *libraries, *mpi;
    double slowdown;
    bool slow;
} st_rank_row;

typedef enum {
    ST_COLUMN_INTEGER, /* int64_t */
    ST_COLUMN_NUMBER,  /* double */
    ST_COLUMN_FLAG,    /* bool */
    ST_COLUMN_TEXT,    /* const char * */
    ST_COLUMN_OBJECT,  /* const char *, holding a JSON object */
    ST_COLUMN_STATUS,  /* st_row_status, stored by name */
} st_column_type;

/* Where a trial's column gets its value. A runner gives it under the column's own name. */
typedef enum {
    ST_FROM_STEPTUNE,
    ST_FROM_PLAN,  /* the `summary` of the reply to `plan` */
    ST_FROM_TRIAL, /* the replies to `trial`: the largest value of any rank and visit */
} st_column_source;

typedef struct {
    const char *name;
    size_t offset; /* of the field in a row */
    st_column_type type;
    const char *units; /* NULL if it is no quantity */
    bool required;     /* other columns may be absent from a file, and then read as not measured */
    st_column_source source;
} st_column;

typedef struct {
    const char *name;
    const st_column *columns; /* the first numbers the rows */
    int column_count;
    size_t row_size;
} st_table;

/* The run's one row is stored as the file's attributes. */
extern const st_table st_run_table, st_trial_table, st_sample_table, st_rank_table,
    st_baseline_table;

#define ST_FIELD(type, row, column) (*(type *)((char *)(row) + (column)->offset))

/* Marks every field as not measured. */
void st_row_clear(const st_table *table, void *row);

/* A row in which nothing is measured. */
st_trial_row st_trial_row_blank(void);

/* Takes from a runner's reply the columns that have that source. The row's texts then point into
 * the pool. False when memory runs out. */
bool st_trial_row_take(st_trial_row *row, st_column_source source, const json_t *reply,
                       st_pool *pool);

/* A sample's likewise, from its own rank's reply to `trial`. */
void st_sample_row_take(st_sample_row *row, const json_t *reply);

/* Replaces each text with a UTF-8 copy in the pool. False when memory runs out. */
bool st_row_own_texts(const st_table *table, void *row, st_pool *pool);

/* For a text, object or status column. Setting checks the text and copies it into the pool. */
const char *st_row_text(const st_column *column, const void *row);
st_status st_row_set_text(const st_column *column, void *row, const char *text, st_pool *pool,
                          st_error *error);

/* What was not measured, or is not finite, becomes null. NULL when memory runs out. */
json_t *st_row_to_json(const st_table *table, const void *row);
/* The same, but infinities are kept, as texts. */
json_t *st_row_to_stored_json(const st_table *table, const void *row);
st_status st_row_from_json(const st_table *table, const json_t *object, void *row, st_pool *pool,
                           st_error *error);

/* Its columns, and a member for each knob. NULL when memory runs out. */
json_t *st_trial_to_json(const st_trial_row *row);
