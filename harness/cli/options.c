/* The table of options, and how each reads its value. */
#include "harness/cli/commands.h"

#include "kernels/devices.h"
#include "results/export/export.h"

#include <string.h>

enum {
    FOR_TIMING = ST_FOR_RUN | ST_FOR_TUNE,
    FOR_PLANNING = ST_FOR_PLAN | FOR_TIMING,
    FOR_MODELS = ST_FOR_INSPECT | FOR_PLANNING,
    FOR_DEVICES = ST_FOR_DOCTOR | FOR_MODELS,
};

enum { MAX_THREADS = 4096, MAX_ACCUMULATED = 65536 };

typedef st_status item_parser(st_options *options, const char *item, void *context,
                              st_error *error);

static st_status parse_list(st_options *options, const char *list, item_parser *parse,
                            void *context, st_error *error) {
    char *rest = st_pool_text(&options->pool, list, strlen(list));
    if (!rest)
        return ST_OUT_OF_MEMORY(error);
    while (rest)
        ST_TRY(parse(options, strsep(&rest, ","), context, error));
    return ST_OK;
}

/* "1,500,000" must not pass for three budgets. */
static st_status add_budget(st_options *options, const char *item, void *context, st_error *error) {
    st_budget budget;
    ST_TRY(st_budget_parse(item, &budget, error));
    if (strchr(context, ',') && strspn(item, " 0123456789") == strlen(item) && budget.bytes < 1000)
        return ST_FAIL(error, ST_BAD_INPUT, "in \"%s\", commas part budgets, and %s bytes is none",
                       (const char *)context, item);
    return ST_PUSH(&options->pool, &options->budgets, budget) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status parse_budget(st_options *options, const char *value, st_error *error) {
    if (options->budget_layer != options->layer || options->command->bit != ST_FOR_TUNE)
        options->budgets.count = 0;
    options->budget_layer = options->layer;
    return parse_list(options, value, add_budget, (void *)value, error);
}

static st_status parse_set(st_options *options, const char *value, st_error *error) {
    st_space named = {0};
    ST_TRY(st_space_set(&named, value, error));
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++) {
        if (named.counts[knob] && options->knob_layers[knob] != options->layer) {
            options->space.counts[knob] = 0;
            options->knob_layers[knob] = options->layer;
        }
    }
    return st_space_set(&options->space, value, error);
}

static st_status add_size(st_options *options, const char *item, void *context, st_error *error) {
    st_dim_list *list = context;
    const char *setting = st_pool_format(&options->pool, "%s=%s", list->name, item);
    for (int32_t i = 0; setting && i < list->settings.count; i++)
        if (strcmp(list->settings.items[i], setting) == 0)
            return ST_OK;
    return setting && ST_PUSH(&options->pool, &list->settings, setting) ? ST_OK
                                                                        : ST_OUT_OF_MEMORY(error);
}

/* The workload checks the name and the sizes, since it knows the model's axes. */
static st_status parse_dim(st_options *options, const char *value, st_error *error) {
    const char *equals = strrchr(value, '=');
    if (!equals)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is not NAME=N, as in batch=8", value);
    st_dim_list named = {.name = st_pool_text(&options->pool, value, (size_t)(equals - value))};
    int32_t i = 0;
    while (named.name && i < options->dims.count &&
           strcmp(options->dims.items[i].name, named.name) != 0)
        i++;
    if (!named.name ||
        (i == options->dims.count && !ST_PUSH(&options->pool, &options->dims, named)))
        return ST_OUT_OF_MEMORY(error);
    st_dim_list *list = &options->dims.items[i];
    list->settings.count = list->layer == options->layer ? list->settings.count : 0;
    list->layer = options->layer;
    return parse_list(options, equals + 1, add_size, list, error);
}

static st_status parse_recompute(st_options *options, const char *value, st_error *error) {
    if (!ST_PUSH(&options->pool, &options->recompute, value))
        return ST_OUT_OF_MEMORY(error);
    options->setup.workload.recompute =
        (st_globs){options->recompute.items, options->recompute.count};
    return ST_OK;
}

static st_status parse_swap(st_options *options, const char *value, st_error *error) {
    if (!ST_PUSH(&options->pool, &options->swap, value))
        return ST_OUT_OF_MEMORY(error);
    options->setup.workload.swap = (st_globs){options->swap.items, options->swap.count};
    return ST_OK;
}

static st_status parse_freeze(st_options *options, const char *value, st_error *error) {
    if (!ST_PUSH(&options->pool, &options->freeze, value))
        return ST_OUT_OF_MEMORY(error);
    options->setup.workload.freeze = (st_globs){options->freeze.items, options->freeze.count};
    return ST_OK;
}

static st_status parse_clip_norm(st_options *options, const char *value, st_error *error) {
    ST_TRY(st_parse_number(value, &options->setup.workload.clip_norm, error));
    if (options->setup.workload.clip_norm <= 0)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is not above 0", value);
    return ST_OK;
}

static st_status parse_accumulate(st_options *options, const char *value, st_error *error) {
    return st_parse_integer(value, 1, MAX_ACCUMULATED, &options->setup.accumulate, error);
}

static st_status parse_temperature(st_options *options, const char *value, st_error *error) {
    ST_TRY(st_parse_number(value, &options->setup.workload.temperature, error));
    if (options->setup.workload.temperature <= 0)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is not above 0", value);
    return ST_OK;
}

static st_status parse_alpha(st_options *options, const char *value, st_error *error) {
    ST_TRY(st_parse_number(value, &options->setup.workload.alpha, error));
    if (options->setup.workload.alpha < 0 || options->setup.workload.alpha > 1)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is not from 0 to 1", value);
    return ST_OK;
}

static st_status parse_quality_steps(st_options *options, const char *value, st_error *error) {
    return st_parse_integer(value, 0, ST_MAX_STEPS, &options->quality_steps, error);
}

static st_status parse_share(st_options *options, const char *value, const char *whole,
                             double *share, st_error *error) {
    size_t length = strcspn(value, "%");
    bool percent = value[length] && !value[length + 1];
    const char *number = percent ? st_pool_text(&options->pool, value, length) : value;
    if (!number || st_parse_number(number, share, error) != ST_OK || *share < 0)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is not a share of the %s, such as 2%% or 0.02",
                       value, whole);
    *share /= percent ? 100 : 1;
    return ST_OK;
}

static st_status parse_loss_increase(st_options *options, const char *value, st_error *error) {
    return parse_share(options, value, "loss", &options->max_loss_increase, error);
}

static st_status parse_threshold(st_options *options, const char *value, st_error *error) {
    ST_TRY(parse_share(options, value, "old time", &options->threshold, error));
    if (options->threshold > 1 && !strchr(value, '%')) /* "5" would let every regression pass */
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" would be %g%%; did you mean %s%%?", value,
                       100 * options->threshold, value);
    return ST_OK;
}

static st_status parse_log_level(st_options *options, const char *value, st_error *error) {
    int index = 0;
    ST_TRY(
        st_names_parse(ST_NAMES(st_log_level_names, ST_LOG_COUNT), "level", value, &index, error));
    options->log_level = (st_log_level)index;
    return ST_OK;
}

static st_status add_phase(st_options *options, const char *item, void *context, st_error *error) {
    (void)context;
    st_phase phase;
    ST_TRY(st_phase_parse(item, &phase, error));
    options->trace_phases |= 1 << phase;
    return ST_OK;
}

static st_status parse_phase(st_options *options, const char *value, st_error *error) {
    return parse_list(options, value, add_phase, NULL, error);
}

static st_status parse_objective(st_options *options, const char *value, st_error *error) {
    int index = 0;
    ST_TRY(st_names_parse(ST_NAMES(st_objective_names, ST_OBJECTIVE_COUNT), "objective", value,
                          &index, error));
    options->objective = (st_objective)index;
    return ST_OK;
}

static st_status parse_time_limit(st_options *options, const char *value, st_error *error) {
    return st_parse_seconds(value, &options->time_limit_seconds, error);
}

static st_status parse_team_size(st_options *options, const char *value, st_error *error) {
    int64_t size = 0;
    ST_TRY(st_parse_integer(value, 1, INT32_MAX, &size, error));
    options->team_size = (int)size;
    return ST_OK;
}

static st_status parse_loss(st_options *options, const char *value, st_error *error) {
    int index = 0;
    ST_TRY(st_names_parse(ST_NAMES(st_loss_names, ST_LOSS_COUNT), "loss", value, &index, error));
    options->setup.workload.loss = st_loss_names[index];
    return ST_OK;
}

static st_status parse_class_axis(st_options *options, const char *value, st_error *error) {
    options->setup.workload.class_axis = value;
    return st_parse_integer(value, -ST_MAX_RANK, ST_MAX_RANK - 1, &(int64_t){0}, error);
}

static st_status parse_optimizer(st_options *options, const char *value, st_error *error) {
    int index = 0;
    ST_TRY(st_names_parse(ST_NAMES(st_optimizer_names, ST_OPTIMIZER_COUNT), "optimizer", value,
                          &index, error));
    options->setup.workload.optimizer = st_optimizer_names[index];
    return ST_OK;
}

static st_status parse_learning_rate(st_options *options, const char *value, st_error *error) {
    ST_TRY(st_parse_number(value, &options->setup.workload.learning_rate, error));
    if (options->setup.workload.learning_rate < 0)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is negative", value);
    return ST_OK;
}

static st_status parse_seed(st_options *options, const char *value, st_error *error) {
    int64_t seed = 0;
    ST_TRY(st_parse_integer(value, 0, INT64_MAX, &seed, error));
    options->setup.workload.seed = (uint64_t)seed;
    return ST_OK;
}

static st_status parse_device(st_options *options, const char *value, st_error *error) {
    options->setup.device = value;
    return st_device_check_kind(value, error);
}

static st_status parse_threads(st_options *options, const char *value, st_error *error) {
    int64_t threads = 0;
    ST_TRY(st_parse_integer(value, 1, MAX_THREADS, &threads, error));
    options->setup.threads = (int)threads;
    return ST_OK;
}

static st_status parse_steps(st_options *options, const char *value, st_error *error) {
    return st_parse_integer(value, 1, ST_MAX_STEPS, &options->steps, error);
}

static st_status parse_warmup(st_options *options, const char *value, st_error *error) {
    return st_parse_integer(value, 0, ST_MAX_STEPS, &options->warmup, error);
}

static st_status parse_timeout(st_options *options, const char *value, st_error *error) {
    return st_parse_seconds(value, &options->trial_timeout_seconds, error);
}

static st_status parse_rank_timeout(st_options *options, const char *value, st_error *error) {
    ST_TRY(st_parse_seconds(value, &options->rank_timeout_seconds, error));
    if (options->rank_timeout_seconds < 1)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" would end a sound job; give at least 1s",
                       value);
    return ST_OK;
}

static st_status parse_top(st_options *options, const char *value, st_error *error) {
    return st_parse_integer(value, 1, INT32_MAX, &options->top, error);
}

static st_status parse_search(st_options *options, const char *value, st_error *error) {
    int index = 0;
    ST_TRY(
        st_names_parse(ST_NAMES(st_search_names, ST_SEARCH_COUNT), "search", value, &index, error));
    options->search = (st_search_kind)index;
    return ST_OK;
}

static st_status parse_to(st_options *options, const char *value, st_error *error) {
    return st_names_parse(st_export_names(), "format", value, &options->to, error);
}

static st_status parse_trial(st_options *options, const char *value, st_error *error) {
    return st_parse_integer(value, 0, INT64_MAX, &options->trial, error);
}

#define FIELD(member) .field = offsetof(st_options, member)
#define INPUT(member, what) FIELD(member), .reads = (what)
#define OUTPUT(member) FIELD(member), .writes = true

/* An option that means different things to different commands has a row for each. */
const st_option st_option_table[] = {
    {"--output", "FILE.json", ST_FOR_PLAN, "save the plan", .letter = 'o', OUTPUT(output)},
    {"--output", "FILE.h5", ST_FOR_TUNE, "where the results go", .letter = 'o', OUTPUT(output)},
    {"--output", "FILE.html", ST_FOR_REPORT, "where the page goes", .letter = 'o', OUTPUT(output)},
    {"--force", NULL, ST_FOR_TUNE, "overwrite an existing results file", FIELD(force)},
    {"--resume", NULL, ST_FOR_TUNE, "continue the run in the output, or start it if there is none",
     FIELD(resume)},
    {"--all", NULL, ST_FOR_TUNE | ST_FOR_SHOW, "list every trial, not only the leaders",
     FIELD(all)},
    {"--top", "N", ST_FOR_SHOW, "only the N best timed trials of each workload and budget",
     .parse = parse_top},
    {"--pareto", NULL, ST_FOR_SHOW, "only the trials on the Pareto front of time and memory",
     FIELD(pareto)},
    {"--csv", NULL, ST_FOR_SHOW, "print the trials as CSV, with all their columns", FIELD(csv)},
    {"--threshold", "X", ST_FOR_COMPARE,
     "exit with status 4 on a slowdown beyond this: 5% (default) or 0.05",
     .parse = parse_threshold},
    {"--all", NULL, ST_FOR_COMPARE, "list every candidate, not only those that changed",
     FIELD(all)},
    {"--to", "FORMAT", ST_FOR_EXPORT,
     "plan: the file that --plan replays; pytorch: a plan for steptune.torch.apply; tensorflow: a "
     "RewriterConfig; burn: a checkpoint strategy",
     .parse = parse_to},
    {"--workload", "NAME", ST_FOR_EXPORT, "take the best plan of this workload", FIELD(workload)},
    {"--budget", "SIZE", ST_FOR_EXPORT, "take the best plan within this budget",
     .parse = parse_budget},
    {"--trial", "ID", ST_FOR_EXPORT, "take this trial's plan", .parse = parse_trial},
    {"--log-level", "LEVEL", ST_FOR_EXPORT, "for burn: disabled (default), basic, medium or full",
     .parse = parse_log_level},

    {"--budget", "SIZE", FOR_PLANNING,
     "the most memory that a plan may take: 1500000, 512MiB, 1.5GB, or 60% of what the default "
     "candidate needs (default: this rank's share of the free memory; for plan, no limit); tune "
     "takes a list, as in 50%,80%",
     .parse = parse_budget},
    {"--set", "KNOB=VALUE", ST_FOR_PLAN | ST_FOR_RUN, "set a knob; may be repeated",
     .parse = parse_set},
    {"--set", "KNOB=A,B", ST_FOR_TUNE, "search only these values of a knob; may be repeated",
     .parse = parse_set},
    {"--plan", "FILE.json", ST_FOR_PLAN | ST_FOR_RUN, "replay a saved plan",
     INPUT(plan_path, "the plan file")},
    {"--recompute", "GLOB", FOR_PLANNING,
     "recompute what these nodes or modules make; may be repeated", .parse = parse_recompute},
    {"--swap", "GLOB", FOR_PLANNING, "swap what these nodes or modules make; may be repeated",
     .parse = parse_swap},
    {"--swap-dir", "FOLDER", FOR_PLANNING,
     "on a disk, for a CPU's spill file (default: $TMPDIR, /var/tmp or /tmp)",
     FIELD(setup.swap_folder)},
    {"--temperature", "X", FOR_PLANNING, "of distillation (default: 2)",
     .parse = parse_temperature},
    {"--alpha", "X", FOR_PLANNING, "the teacher's share in a student's loss (default: 0.5)",
     .parse = parse_alpha},
    {"--quality-steps", "N", ST_FOR_TUNE,
     "how long lossy models train before they are judged (default: 200)",
     .parse = parse_quality_steps},
    {"--max-loss-increase", "X", ST_FOR_TUNE,
     "let lossy plans win if their validation loss is at most this much higher: 2% or 0.02",
     .parse = parse_loss_increase},

    {"--torch", "FILE:FUNCTION", ST_FOR_TUNE,
     "in place of MODEL: measure in PyTorch what the function returns, which is model, (inputs, "
     "target), loss_function, optimizer",
     FIELD(torch)},
    {"--python", "PYTHON", ST_FOR_TUNE, "the interpreter for --torch (default: python3)",
     FIELD(python)},
    {"--accumulate", "N", ST_FOR_TUNE,
     "with --torch: your loop adds up the gradients of N batches for each update",
     .parse = parse_accumulate},
    {"--runner", "COMMAND", ST_FOR_TUNE,
     "measure in another framework, through this program; MODEL, if given, is passed on to it",
     FIELD(runner)},

    {"--search", "NAME", ST_FOR_TUNE,
     "race: time most plans briefly or not at all (default); exhaustive: time every distinct "
     "program alike",
     .parse = parse_search},
    {"--objective", "NAME", ST_FOR_TUNE,
     "time (default), memory, or throughput, which also searches the sizes that --dim lists",
     .parse = parse_objective},
    {"--time-limit", "TIME", ST_FOR_TUNE, "return the best so far after 90s, 1h30m, 00:10:00 or so",
     .parse = parse_time_limit},
    {"--ranks-per-trial", "N", ST_FOR_TUNE, "time data-parallel steps on groups of N ranks",
     .parse = parse_team_size},
    {"--steps", "N", FOR_TIMING,
     "timed steps (default: 20; a race chooses, or gives each finalist N)", .parse = parse_steps},
    {"--warmup", "N", FOR_TIMING, "untimed steps before them (default: 2; a race chooses)",
     .parse = parse_warmup},
    {"--trial-timeout", "TIME", ST_FOR_TUNE,
     "give up a trial after 90s, 10m or so (default: only when it stops making progress)",
     .parse = parse_timeout},
    {"--trial-timeout", "TIME", ST_FOR_DOCTOR, "give up a check after 20s, 5m or so (default: 2m)",
     .parse = parse_timeout},
    {"--rank-timeout", "TIME", FOR_TIMING | ST_FOR_DOCTOR,
     "end the job when a rank has not answered for this long (default: 30s)",
     .parse = parse_rank_timeout},
    {"--save-gradients", "FILE.h5", ST_FOR_RUN, "save the first step's loss and gradients",
     OUTPUT(gradients_path)},
    {"--save-weights", "FILE.h5", ST_FOR_RUN, "save the weights after the last step",
     OUTPUT(weights_path)},
    {"--trace", "FILE.json", ST_FOR_RUN, "save one step's timeline, for Perfetto",
     OUTPUT(trace_path)},
    {"--phase", "NAME", ST_FOR_RUN, "trace only forward, backward or optimizer; may be a list",
     .parse = parse_phase},
    {"--log-level", "LEVEL", FOR_TIMING,
     "of the autodiff log: disabled (default), basic, medium or full", .parse = parse_log_level},
    {"--log-file", "FILE", FOR_TIMING, "where that log goes (default: standard error)",
     OUTPUT(log_path)},

    {"--dim", "NAME=N", FOR_MODELS, "the size of a dynamic axis; may be repeated",
     .parse = parse_dim},
    {"--data", "FILE.h5", FOR_MODELS,
     "batches from /inputs/NAME and /target (default: synthetic data)",
     INPUT(setup.workload.data, "the data file")},
    {"--weights", "FILE.h5", FOR_MODELS, "start from what --save-weights saved",
     INPUT(setup.workload.weights, "the file of --weights")},
    {"--model-output", "NAME", FOR_MODELS, "the output that the loss takes (default: the first)",
     FIELD(setup.workload.output)},
    {"--as-exported", NULL, FOR_MODELS,
     "take an ONNX file even though its exporter folded, merged or untied parameters",
     FIELD(setup.workload.as_exported)},
    {"--loss", "NAME", FOR_MODELS,
     "cross_entropy or mse (default: mse for float targets or one output value, else "
     "cross_entropy)",
     .parse = parse_loss},
    {"--class-axis", "N", FOR_MODELS,
     "the output's axis of classes, from 0, or from -1 for the last (default: by the target's "
     "shape and the graph)",
     .parse = parse_class_axis},
    {"--optimizer", "NAME", FOR_MODELS, "adamw or sgd (default: adamw)", .parse = parse_optimizer},
    {"--lr", "X", FOR_MODELS, "the learning rate (default: 0.001)", .parse = parse_learning_rate},
    {"--clip-norm", "X", FOR_MODELS, "scale the gradients down to this total norm",
     .parse = parse_clip_norm},
    {"--freeze", "GLOB", FOR_MODELS,
     "do not train these parameters or modules; !GLOB makes an exception; may be repeated",
     .parse = parse_freeze},
    {"--seed", "N", FOR_MODELS, "of synthetic data, dropout and built-in weights (default: 0)",
     .parse = parse_seed},
    {"--seed", "N", ST_FOR_DOCTOR, "of the kernels' samples (default: 0)", .parse = parse_seed},
    {"--device", "KIND", FOR_DEVICES, "auto, cpu or cuda (default: auto)", .parse = parse_device},
    {"--threads", "N", FOR_DEVICES, "default: one for each core that the process may use",
     .parse = parse_threads},

    {"--json", NULL, FOR_DEVICES | ST_FOR_COMPARE | ST_FOR_SHOW | ST_FOR_EXPORT,
     "print one JSON object and nothing else", FIELD(json)},
    {"--help", NULL, ST_FOR_ALL, "show this help", .letter = 'h', FIELD(help)},
    {"--version", NULL, ST_FOR_ALL, "show the version", FIELD(version)},
};

const int st_option_count = ST_COUNT(st_option_table);
