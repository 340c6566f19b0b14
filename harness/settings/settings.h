/* The settings: all that the user has said on the command line or in a suite file, with defaults
 * for the rest. Each is a field here and a row of the table in table.c. */
#pragma once

#include "harness/settings/budget.h"
#include "results/results.h"
#include "strategies/knobs.h"
#include "suite/workload.h"

/* The commands, as bits of a set. */
enum {
    ST_FOR_INSPECT = 1 << 0,
    ST_FOR_PLAN = 1 << 1,
    ST_FOR_RUN = 1 << 2,
    ST_FOR_TUNE = 1 << 3,
    ST_FOR_SHOW = 1 << 4,
    ST_FOR_REPORT = 1 << 5,
    ST_FOR_EXPORT = 1 << 6,
    ST_FOR_COMPARE = 1 << 7,
    ST_FOR_DOCTOR = 1 << 8,
    ST_FOR_FIT = 1 << 9,

    ST_FOR_TIMING = ST_FOR_RUN | ST_FOR_TUNE,
    ST_FOR_PLANNING = ST_FOR_PLAN | ST_FOR_TIMING,
    ST_FOR_MODELS = ST_FOR_INSPECT | ST_FOR_PLANNING,
    ST_FOR_DEVICES = ST_FOR_DOCTOR | ST_FOR_MODELS,
    ST_FOR_RANKS = ST_FOR_DOCTOR | ST_FOR_TIMING, /* those that use every rank of an MPI job */
    ST_FOR_ALL = ~0,
};

typedef enum { ST_SEARCH_RACE, ST_SEARCH_EXHAUSTIVE } st_search_kind;
typedef enum { ST_LOG_DISABLED, ST_LOG_BASIC, ST_LOG_MEDIUM, ST_LOG_FULL } st_log_level;

enum { ST_DEFAULT_WARMUP = 2, ST_DEFAULT_STEPS = 20 };

/* What --dim says of one axis. */
typedef struct {
    const char *name;
    int layer;
    st_texts sizes; /* each "NAME=N" */
} st_dim_list;

typedef ST_LIST(int64_t) st_counts;

/* One option or key, as it was typed. */
typedef struct {
    const struct st_setting *row;
    const char *value; /* NULL for a switch on the command line */
    const char *place; /* "suite.yaml: line 3", or NULL for the command line */
} st_given;

/* A text that was not given, and has no default, is NULL. */
typedef struct {
    st_pool *pool;      /* for its lists */
    int argument_count; /* as `main` got them, for the record */
    char *const *arguments;
    int command;                /* one ST_FOR_... */
    const char *operand;        /* the model, or the results file */
    const char *second_operand; /* of compare */
    ST_LIST(st_given) given;
    /* Settings come in layers: a suite's top, its workload, the command line. A list that a later
     * layer names again starts afresh. */
    int layer, budget_layer, knob_layers[ST_KNOB_COUNT];

    bool help, version, json, from_python;

    /* What is trained, and by what. */
    st_workload_spec workload; /* its `dims` are one combination of the next */
    ST_LIST(st_dim_list) dims;
    const char *torch, *hf, *python, *runner;
    const char *script;              /* the file of --torch */
    const char *const *runner_words; /* --runner as a command, ending in NULL */
    int64_t accumulate;
    int64_t lora; /* the adapters' rank, or 0 */
    const char *device, *swap_folder;
    int64_t threads; /* 0 for as many as there are cores */

    /* What is tried, and how. */
    ST_LIST(st_budget) budgets; /* never empty */
    st_space listed;            /* by --set */
    const char *plan_path;
    st_search_kind search;
    st_objective objective;
    int64_t warmup, steps; /* -1 if not given */
    int64_t group_size, quality_steps;
    double max_loss_increase; /* a share of the unchanged model's loss; NaN if not given */
    double trial_timeout_seconds, time_limit_seconds; /* 0 if not given */
    double rank_timeout_seconds;

    /* What `fit` predicts for. */
    st_counts group_sizes;
    const char *predicted_device;

    /* What is written. */
    const char *output;
    bool force, resume;
    const char *gradients_path, *weights_path, *trace_path, *log_path;
    int trace_phases; /* bit i is phase i; 0 for all */
    st_log_level log_level;

    /* Of the commands that read results. */
    bool all, pareto, csv;
    int64_t top;      /* 0 if not given */
    double threshold; /* a share of the old time */
    int to;           /* an index of st_export_names */
    const char *chosen_workload;
    int64_t chosen_trial; /* -1 if not given */
} st_settings;

/* Whether the runner is PyTorch's. */
static inline bool st_settings_name_pytorch(const st_settings *settings) {
    return settings->torch || settings->hf;
}

/* Whether the runner is another than our own. */
static inline bool st_settings_name_runner(const st_settings *settings) {
    return st_settings_name_pytorch(settings) || settings->runner;
}

/* A candidate as results and --json have it. NULL when memory runs out. */
static inline json_t *st_settings_spell_candidate(const st_settings *settings,
                                                  const st_candidate *candidate) {
    return st_settings_name_runner(settings) ? st_candidate_to_full_json(candidate)
                                             : st_candidate_to_json(candidate);
}

/* Of a trial that no race times. */
static inline int64_t st_settings_warmup(const st_settings *settings) {
    return settings->warmup < 0 ? ST_DEFAULT_WARMUP : settings->warmup;
}

static inline int64_t st_settings_steps(const st_settings *settings) {
    return settings->steps < 0 ? ST_DEFAULT_STEPS : settings->steps;
}
