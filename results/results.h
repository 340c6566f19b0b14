/* The results of a tuning run, in memory. They are tables of the rows in "results/columns.h", the
 * plans, and each workload's gradient flow. */
#pragma once

#include "results/columns.h"
#include "results/flow.h"

#include <jansson.h>

/* Of the results file and of its journal. */
enum { ST_RESULTS_FORMAT_VERSION = 1 };

typedef enum {
    ST_OBJECTIVE_TIME,
    ST_OBJECTIVE_MEMORY,
    ST_OBJECTIVE_THROUGHPUT,
    ST_OBJECTIVE_COUNT
} st_objective;

extern const char *const st_objective_names[ST_OBJECTIVE_COUNT];

enum { ST_MAX_TRIALS = 4 * 1000 * 1000 }; /* ids are below this */

/* Of a `skipped` trial. Where the time limit left anything of a workload and budget untried, at
 * least one of their trials says so. */
#define ST_TIME_LIMIT_MESSAGE "the time limit came first"

/* Likewise where nothing fitted, but the race planned only a sample of the candidates. */
#define ST_SAMPLED_MESSAGE "the race planned only a sample of so many candidates"

typedef struct {
    int64_t trial;
    const char *json;
} st_plan_row;

typedef struct {
    const char *workload;
    st_flow flow;
} st_flow_row;

/* Where a trial is in `trials` and `plans`, counted from 1; 0 if it is not. */
typedef struct {
    int32_t row, plan;
} st_trial_place;

/* Empty results are `{0}`. */
typedef struct {
    st_pool pool;
    bool complete;
    bool cut_short; /* by --time-limit, so that --resume has more to search */
    st_run_row run;
    ST_LIST(st_trial_row) trials;
    ST_LIST(st_sample_row) samples;
    ST_LIST(st_rank_row) ranks;
    ST_LIST(st_baseline_row) baselines; /* of a finished run. Resuming empties the list */
    ST_LIST(st_plan_row) plans;
    ST_LIST(st_flow_row) flows;
    ST_LIST(st_trial_place) places; /* by id, if `indexed` */
    bool indexed;
} st_results;

/* News of one trial. Its row and plan replace any earlier ones, and its samples are added. */
typedef struct {
    st_trial_row row;
    const st_sample_row *samples;
    int32_t sample_count;
    const char *plan; /* JSON, or NULL */
} st_trial_record;

void st_results_release(st_results *results);

/* These copy what they are given. Its text may be any bytes, or NULL for none. */
st_status st_results_set_run(st_results *results, const st_run_row *run, st_error *error);
st_status st_results_add_rank(st_results *results, const st_rank_row *rank, st_error *error);
st_status st_results_add_baseline(st_results *results, const st_baseline_row *baseline,
                                  st_error *error);
st_status st_results_add_trial(st_results *results, const st_trial_record *record, st_error *error);
st_status st_results_add_flow(st_results *results, const char *workload, const st_flow *flow,
                              st_error *error);

/* Sets `best`, `pareto` and, where no final decided it, `tied` within each workload and budget, and
 * puts the trials in order of id. */
void st_results_judge(st_results *results);

/* Orders two `st_trial_row`s, for qsort: by workload and budget; then the best; then those that are
 * `ok`, the fastest first; then the others by status. */
int st_trial_row_compare(const void *left, const void *right);

/* Whether a trial may win, and would against the other, which may be NULL. A race's final outranks
 * what was measured before it. */
bool st_trial_row_beats(const st_trial_row *trial, const st_trial_row *other, bool by_memory);

/* True for trials of the same workload and budget. */
bool st_trial_rows_compete(const st_trial_row *a, const st_trial_row *b);

/* Makes finding by id quick, until the next judging. False when memory runs out. */
bool st_results_index(st_results *results);

/* NULL if there is none. */
const st_trial_row *st_results_find_trial(const st_results *results, int64_t id);
const st_flow *st_results_find_flow(const st_results *results, const char *workload);
const char *st_results_find_plan(const st_results *results, int64_t id);

/* The trial's entry in a run's parsed `settings`: of a workload with several sizes, the one with
 * the trial's batch. NULL if there is none. */
json_t *st_settings_of_workload(const json_t *settings, const st_trial_row *trial);
