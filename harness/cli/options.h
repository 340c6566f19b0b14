/* The command line. Parsing and help follow from the table of options in options.c and the table
 * of commands in commands.c. */
#pragma once

#include "harness/tuner/tuner.h"

typedef struct st_command st_command;

/* The commands that take an option, as a set of bits. */
enum {
    ST_FOR_INSPECT = 1 << 0,
    ST_FOR_PLAN = 1 << 1,
    ST_FOR_RUN = 1 << 2,
    ST_FOR_TUNE = 1 << 3,
    ST_FOR_SHOW = 1 << 4,
    ST_FOR_EXPORT = 1 << 5,
    ST_FOR_DOCTOR = 1 << 6,
    ST_FOR_REPORT = 1 << 12,
    ST_FOR_COMPARE = 1 << 8,
    ST_FOR_ALL = ~0,
};

/* What --dim says of one axis. */
typedef struct {
    const char *name;
    int layer;
    ST_LIST(const char *) settings; /* each "NAME=N" */
} st_dim_list;

/* Texts point into the arguments, and are NULL if the option was not given. */
typedef struct {
    st_pool pool;
    int argument_count; /* as `main` got them, for the record */
    char *const *arguments;
    const st_command *command; /* NULL only with `help` or `version` */
    bool help, version, json;
    const char *operand;         /* the model, or the results file */
    const char *second_operand;  /* of compare */
    ST_LIST(const char *) given; /* the names of the command line's options */

    /* The paths in a suite file, also those that are overridden, each with its place there. */
    st_file_list suite_paths;

    const char *torch, *python, *runner;
    const char *script;                /* the file of --torch */
    const char *const *runner_command; /* what those come to; NULL for steptune's own runner */

    st_setup
        setup; /* the operand as a model, --data, --device, --threads and so on; but no --dim */
    ST_LIST(const char *) recompute, swap, freeze; /* what `setup` points to */
    ST_LIST(st_dim_list) dims;
    ST_LIST(st_budget) budgets;
    st_space space; /* --set */
    /* A list that a later layer of settings names again starts afresh: "harness/cli/job.h". */
    int layer, budget_layer, knob_layers[ST_KNOB_COUNT];

    int64_t warmup, steps;                            /* -1 if not given */
    double trial_timeout_seconds, time_limit_seconds; /* 0 if not given */
    double rank_timeout_seconds;
    st_search_kind search;
    st_objective objective;
    int team_size;

    const char *output;
    bool force, resume, all;
    bool pareto, csv;
    int64_t top; /* 0 if not given */
    const char *plan_path;
    const char *gradients_path, *weights_path; /* to save */
    st_log_level log_level;
    const char *log_path, *trace_path;
    int trace_phases; /* bit i is phase i; 0 for all */

    int64_t quality_steps;
    double max_loss_increase; /* a share of the unchanged model's loss; NaN if not given */

    double threshold; /* of compare: a share of the old time */

    int to;               /* an index of st_export_names */
    const char *workload; /* --workload */
    int64_t trial;        /* -1 if not given */
} st_options;

typedef struct {
    const char *name;  /* "--budget" */
    const char *value; /* "SIZE"; NULL for a switch */
    int commands;      /* ST_FOR_... */
    const char *help;
    char letter; /* of the short form, or 0 */
    st_status (*parse)(st_options *options, const char *value, st_error *error);
    size_t field; /* without `parse`: the offset in `st_options` of the text, or a switch's bool */
    /* For "harness/cli/gate.h", where that text is a path: */
    const char *reads; /* what the file is, as in "the data file" */
    bool writes;
} st_option;

extern const st_option st_option_table[];
extern const int st_option_count;

/* Checks all that can be checked without opening a file, including that the command has its operand
 * and the option that it requires. Release the options even if this fails. */
st_status st_options_parse(int count, char *const *arguments, st_options *options, st_error *error);

/* The same in steps, for settings that lie under the command line's: begin with the defaults, apply
 * options by name, and finish with the arguments of `given`. */
void st_options_begin(const st_options *given, st_options *options);
st_status st_options_apply(st_options *options, const char *name, const char *value,
                           st_error *error);
void st_options_switch(st_options *options, const char *name, bool on);
st_status st_options_finish(st_options *options, st_error *error);

void st_options_release(st_options *options);

/* The setup with combination `number` of the sizes that --dim lists. False when memory runs out. */
bool st_options_setup(st_pool *pool, const st_options *options, int64_t number, st_setup *setup);

/* The one budget of a command that takes no list. */
st_budget st_options_budget(const st_options *options);
