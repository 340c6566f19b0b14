/* The rows. Help lists them in this order. Stored runs list those with ST_SHAPES in it too, so
 * those keep their order among themselves. */
#include "harness/settings/table.h"

#include "harness/protocol/protocol.h"
#include "kernels/devices.h"
#include "results/export/export.h"

#include <math.h>

static st_names searches(void) {
    static const char *const names[] = {"race", "exhaustive"};
    return ST_NAMES(names, ST_COUNT(names));
}

st_names st_log_levels(void) {
    static const char *const names[] = {"disabled", "basic", "medium", "full"};
    return ST_NAMES(names, ST_COUNT(names));
}

static st_names predicted_devices(void) {
    static const char *const names[] = {"cpu", "cuda"};
    return ST_NAMES(names, ST_COUNT(names));
}

static st_names objectives(void) {
    return ST_NAMES(st_objective_names, ST_OBJECTIVE_COUNT);
}

static st_names losses(void) {
    return ST_NAMES(st_loss_names, ST_LOSS_COUNT);
}

static st_names optimizers(void) {
    return ST_NAMES(st_optimizer_names, ST_OPTIMIZER_COUNT);
}

#define QUOTED(text) #text
#define TYPED(number) QUOTED(number)
#define AS(kind_, field) .kind = ST_##kind_, offsetof(st_settings, field)
#define OUTPUT(field) AS(TEXT, field), .traits = ST_IS_OUTPUT
#define FOR_TORCH(kind_, field) AS(kind_, field), .traits = ST_NEEDS_TORCH

enum { MAX_ACCUMULATE = 65536, MAX_LORA = 65536, MAX_THREADS = 4096 };

enum {
    IN_SUITES = ST_OF_WORKLOAD | ST_OF_SUITE,
    OF_RUN = ST_OF_SUITE | ST_FIXED,
    OF_MODEL = IN_SUITES | ST_SENT | ST_SHAPES,
    NOT_FOR_PYTORCH = ST_NOT_FOR_TORCH | ST_NOT_FOR_HF,
    OURS_ALONE = NOT_FOR_PYTORCH | ST_NOT_FOR_RUNNER, /* only our own executor heeds it */
    OF_OUR_MODEL = OF_MODEL | OURS_ALONE,
};

/* clang-format off */
const st_setting st_setting_table[] = {
    {"--output", "FILE.json", ST_FOR_PLAN, "save the plan", OUTPUT(output), .letter = 'o'},
    {"--output", "FILE.h5", ST_FOR_TUNE, "where the results go", OUTPUT(output), .letter = 'o'},
    {"--output", "FILE.html", ST_FOR_REPORT, "where the page goes", OUTPUT(output), .letter = 'o'},
    {"--force", NULL, ST_FOR_TUNE, "overwrite an existing results file", AS(SWITCH, force)},
    {"--resume", NULL, ST_FOR_TUNE, "continue the run in the output, or start it if there is none",
     AS(SWITCH, resume)},

    /* Reading results */
    {"--all", NULL, ST_FOR_TUNE | ST_FOR_SHOW, "list every trial, not only the leaders",
     AS(SWITCH, all)},
    {"--top", "N", ST_FOR_SHOW, "only the N best timed trials of each workload and budget",
     AS(INTEGER, top), .low = 1, .high = INT32_MAX},
    {"--pareto", NULL, ST_FOR_SHOW, "only the trials on the Pareto front of time and memory",
     AS(SWITCH, pareto)},
    {"--csv", NULL, ST_FOR_SHOW, "print the trials as CSV, with all their columns",
     AS(SWITCH, csv)},
    {"--threshold", "X", ST_FOR_COMPARE, "exit with status 4 on a slowdown beyond this: 2% or 0.02",
     AS(SHARE, threshold), .usual = "5%", .high = 1, .what = "old time"},
    {"--all", NULL, ST_FOR_COMPARE, "list every candidate, not only those that changed",
     AS(SWITCH, all)},
    {"--to", "FORMAT", ST_FOR_EXPORT,
     "plan: the file that --plan replays; pytorch: a plan for steptune.torch.apply; tensorflow: a "
     "RewriterConfig; burn: a checkpoint strategy",
     AS(CHOICE, to), .choices = st_export_names, .what = "format"},
    {"--workload", "NAME", ST_FOR_EXPORT, "take the best plan of this workload",
     AS(TEXT, chosen_workload)},
    {"--budget", "SIZE", ST_FOR_EXPORT, "take the best plan within this budget",
     AS(BUDGETS, budgets)},
    {"--trial", "ID", ST_FOR_EXPORT, "take this trial's plan",
     AS(INTEGER, chosen_trial), .unset = -1, .high = INT64_MAX},
    {"--log-level", "LEVEL", ST_FOR_EXPORT, "for burn: disabled, basic, medium or full",
     AS(CHOICE, log_level), .usual = "disabled", .choices = st_log_levels, .what = "level"},

    /* Proving an exported plan in PyTorch. Their fields are those of `run`, whose rows follow */
    {"--torch", "FILE:FUNCTION", ST_FOR_EXPORT,
     "with --to pytorch: fit the plan to its budget on what the function returns, and check it "
     "there, as run --torch does; a plan with a budget needs this, unless PyTorch tuned it",
     AS(TEXT, torch)},
    {"--python", "PYTHON", ST_FOR_EXPORT, "with --torch: the interpreter (default: the one whose pip installed steptune, or python3)",
     FOR_TORCH(TEXT, python)},
    {"--clip-norm", "X", ST_FOR_EXPORT,
     "with --torch: your loop scales the gradients down to this total norm (default: as tuned)",
     FOR_TORCH(POSITIVE, workload.training.clip_norm)},
    {"--accumulate", "N", ST_FOR_EXPORT,
     "with --torch: your loop adds up the gradients of N batches (default: as tuned)",
     FOR_TORCH(INTEGER, accumulate), .low = 1, .high = MAX_ACCUMULATE},
    {"--seed", "N", ST_FOR_EXPORT, "with --torch: of its random numbers",
     FOR_TORCH(INTEGER, workload.seed), .usual = "0", .high = INT64_MAX},
    {"--steps", "N", ST_FOR_EXPORT, "with --torch: timed steps (default: 20)",
     FOR_TORCH(INTEGER, steps), .unset = -1, .low = 1, .high = ST_MAX_STEPS},
    {"--warmup", "N", ST_FOR_EXPORT, "with --torch: untimed steps before them (default: 2)",
     FOR_TORCH(INTEGER, warmup), .unset = -1, .high = ST_MAX_STEPS},
    {"--swap-dir", "FOLDER", ST_FOR_EXPORT, "with --torch: on a disk, for what a CPU offloads",
     FOR_TORCH(TEXT, swap_folder)},
    {"--device", "KIND", ST_FOR_EXPORT, "with --torch: auto, cpu or cuda",
     FOR_TORCH(WORD, device), .usual = "auto", .choices = st_device_kinds, .what = "device"},
    {"--threads", "N", ST_FOR_EXPORT, "with --torch: how many (default: one for each core)",
     FOR_TORCH(INTEGER, threads), .low = 1, .high = MAX_THREADS},

    /* What is predicted */
    {"--budget", "SIZE", ST_FOR_FIT, "the memory of one rank's device: 80GiB, 24GB or so",
     AS(BUDGETS, budgets)},
    {"--ranks-per-trial", "N,M", ST_FOR_FIT, "predict for groups of so many ranks",
     AS(COUNTS, group_sizes), .usual = "1", .low = 1, .high = INT32_MAX},
    {"--device", "KIND", ST_FOR_FIT, "predict for cpu or cuda; neither is used",
     AS(WORD, predicted_device), .usual = "cuda", .choices = predicted_devices, .what = "device"},
    {"--set", "KNOB=A,B", ST_FOR_FIT, "predict only these values of a knob; may be repeated",
     AS(KNOBS, listed)},

    /* What is tried */
    {"--budget", "SIZE", ST_FOR_PLANNING,
     "the most memory that a plan may take: 1500000, 512MiB, 1.5GB, or 60% of what the default "
     "candidate needs (default: this rank's share of the free memory; for plan, no limit); tune "
     "takes a list, as in 50%,80%",
     AS(BUDGETS, budgets), "budgets", IN_SUITES},
    {"--set", "KNOB=VALUE", ST_FOR_PLAN | ST_FOR_RUN, "set a knob; may be repeated",
     AS(KNOBS, listed)},
    {"--set", "KNOB=A,B", ST_FOR_TUNE, "search only these values of a knob; may be repeated",
     AS(KNOBS, listed), "knobs", IN_SUITES},
    {"--plan", "FILE.json", ST_FOR_PLAN | ST_FOR_RUN, "replay a saved plan",
     AS(TEXT, plan_path), .reads = "the plan file"},
    {"--search", "NAME", ST_FOR_TUNE,
     "race: time most plans briefly or not at all; exhaustive: time every distinct program alike",
     AS(CHOICE, search), "search", OF_RUN, .usual = "race", .choices = searches, .what = "search"},
    {"--objective", "NAME", ST_FOR_TUNE,
     "time, memory, or throughput, which also searches the sizes that --dim lists",
     AS(CHOICE, objective), "objective", OF_RUN, .usual = "time", .choices = objectives,
     .what = "objective"},
    {"--time-limit", "TIME", ST_FOR_TUNE, "return the best so far after 90s, 1h30m, 00:10:00 or so",
     AS(SECONDS, time_limit_seconds), "time_limit", ST_OF_SUITE},
    {"--ranks-per-trial", "N", ST_FOR_TUNE, "time data-parallel steps on groups of N ranks",
     AS(INTEGER, group_size), "ranks_per_trial", ST_FIXED, .usual = "1", .low = 1,
     .high = INT32_MAX},
    {"--ranks-per-trial", "N", ST_FOR_PLAN, "plan for a group of N ranks, which need not be there",
     AS(INTEGER, group_size), .usual = "1", .low = 1, .high = INT32_MAX},
    {"--ranks-per-trial", "N", ST_FOR_RUN,
     "refuse a job that has not N ranks, since all of them form the group",
     AS(INTEGER, group_size), .low = 1, .high = INT32_MAX},
    {"--steps", "N", ST_FOR_TIMING,
     "timed steps (default: 20; a race chooses, or gives each finalist N)",
     AS(INTEGER, steps), "steps", OF_RUN, .unset = -1, .low = 1, .high = ST_MAX_STEPS},
    {"--warmup", "N", ST_FOR_TIMING, "untimed steps before them (default: 2; a race chooses)",
     AS(INTEGER, warmup), "warmup", OF_RUN, .unset = -1, .high = ST_MAX_STEPS},
    {"--quality-steps", "N", ST_FOR_TUNE, "how long lossy models train before they are judged",
     AS(INTEGER, quality_steps), "quality_steps", OF_RUN, .usual = "200", .high = ST_MAX_STEPS},
    {"--max-loss-increase", "X", ST_FOR_TUNE,
     "let lossy plans win if their validation loss is at most this much higher: 2% or 0.02",
     AS(SHARE, max_loss_increase), "max_loss_increase", OF_RUN, .unset = NAN, .what = "loss"},
    {"--trial-timeout", "TIME", ST_FOR_TUNE,
     "give up a trial after 90s, 10m or so (default: only when it stops making progress)",
     AS(SECONDS, trial_timeout_seconds), "trial_timeout", ST_OF_SUITE},
    {"--trial-timeout", "TIME", ST_FOR_DOCTOR, "give up a check after 20s, 5m or so (default: 2m)",
     AS(SECONDS, trial_timeout_seconds)},
    {"--rank-timeout", "TIME", ST_FOR_RANKS,
     "end the job when a rank has not answered for this long",
     AS(SECONDS, rank_timeout_seconds), .usual = "30s", .low = 1},

    /* Which runner */
    {"--torch", "FILE:FUNCTION", ST_FOR_PLANNING | ST_FOR_FIT,
     "train in PyTorch what the function returns: model, (inputs, target), loss_function, "
     "optimizer; or a Hugging Face Trainer; or a Lightning module, its trainer and its data",
     AS(TEXT, torch), "torch", IN_SUITES | ST_IS_PATH | ST_REPEATED},
    {"--hf", "NAME_OR_FOLDER", ST_FOR_PLANNING | ST_FOR_FIT,
     "in place of --torch: a Hugging Face causal language model, built from its config.json and "
     "trained with AdamW; give --dim batch=N --dim seq=N",
     AS(TEXT, hf), "hf", IN_SUITES | ST_IS_PATH | ST_SENT | ST_REPEATED},
    {"--lora", "RANK", ST_FOR_PLANNING | ST_FOR_FIT,
     "with --hf: train only LoRA adapters of this rank",
     AS(INTEGER, lora), "lora", OF_MODEL, .low = 1, .high = MAX_LORA},
    {"--python", "PYTHON", ST_FOR_PLANNING | ST_FOR_FIT,
     "the interpreter for --torch or --hf (default: the one whose pip installed steptune, or python3)",
     AS(TEXT, python), "python", ST_SENT | ST_REPEATED},
    {"--runner", "COMMAND", ST_FOR_PLANNING,
     "measure in another framework, through this program; MODEL, if given, is passed on to it",
     AS(TEXT, runner)},

    /* What a run saves */
    {"--save-gradients", "FILE.h5", ST_FOR_RUN, "save the first step's loss and gradients",
     OUTPUT(gradients_path) | OURS_ALONE},
    {"--save-weights", "FILE.h5", ST_FOR_RUN, "save the weights after the last step",
     OUTPUT(weights_path) | OURS_ALONE},
    {"--trace", "FILE.json", ST_FOR_RUN, "save one step's timeline, for Perfetto",
     OUTPUT(trace_path) | OURS_ALONE},
    {"--phase", "NAME", ST_FOR_RUN, "trace only forward, backward or optimizer; may be a list",
     AS(PHASES, trace_phases), "trace_phases", ST_SENT},
    {"--log-level", "LEVEL", ST_FOR_TIMING, "of the autodiff log: disabled, basic, medium or full",
     AS(CHOICE, log_level), "log_level", ST_SENT | OURS_ALONE, .usual = "disabled",
     .choices = st_log_levels, .what = "level"},
    {"--log-file", "FILE", ST_FOR_TIMING, "where that log goes (default: standard error)",
     OUTPUT(log_path) | ST_SENT | OURS_ALONE, .key = "log_file"},

    /* The model, and how it is trained */
    {"model", "MODEL", 0, NULL, AS(TEXT, workload.model), "model",
     ST_OF_WORKLOAD | ST_IS_PATH | ST_SENT},
    {"name", "NAME", 0, NULL, AS(TEXT, workload.name), "name", ST_OF_WORKLOAD | ST_SENT},
    {"--dim", "NAME=N", ST_FOR_MODELS | ST_FOR_FIT,
     "the size of a dynamic axis; may be repeated",
     AS(DIMS, dims), "dims", OF_MODEL | ST_NOT_FOR_TORCH},
    {"--data", "FILE.h5", ST_FOR_MODELS,
     "batches from /inputs/NAME and /target (default: synthetic data)",
     AS(TEXT, workload.data), "data", OF_MODEL | ST_IS_PATH | NOT_FOR_PYTORCH,
     .reads = "the data file"},
    {"--weights", "FILE.h5", ST_FOR_MODELS, "start from what --save-weights saved",
     AS(TEXT, workload.weights), "weights", OF_OUR_MODEL | ST_IS_PATH,
     .reads = "the file of --weights"},
    {"--model-output", "NAME", ST_FOR_MODELS, "the output that the loss takes (default: the first)",
     AS(TEXT, workload.output), "model_output", OF_OUR_MODEL},
    {"--as-exported", NULL, ST_FOR_MODELS,
     "take an ONNX file even though its exporter folded, merged or untied parameters",
     AS(SWITCH, workload.as_exported), "as_exported",
     IN_SUITES | ST_SENT | ST_REPEATED | OURS_ALONE},
    {"--loss", "NAME", ST_FOR_MODELS,
     "cross_entropy or mse (default: mse for float targets or one output value, else "
     "cross_entropy)",
     AS(WORD, workload.loss), "loss", OF_OUR_MODEL, .choices = losses, .what = "loss"},
    {"--class-axis", "N", ST_FOR_MODELS,
     "the output's axis of classes, from 0, or from -1 for the last (default: by the target's "
     "shape and the graph)",
     AS(NUMERAL, workload.class_axis), "class_axis", OF_OUR_MODEL, .low = -ST_MAX_RANK,
     .high = ST_MAX_RANK - 1},
    {"--optimizer", "NAME", ST_FOR_MODELS, "adamw or sgd (default: adamw)",
     AS(WORD, workload.optimizer), "optimizer", OF_OUR_MODEL, .choices = optimizers,
     .what = "optimizer"},
    {"--lr", "X", ST_FOR_MODELS, "the learning rate",
     AS(AMOUNT, workload.training.learning_rate), "lr", OF_OUR_MODEL,
     .usual = TYPED(ST_DEFAULT_LEARNING_RATE)},
    {"--temperature", "X", ST_FOR_PLANNING, "of distillation",
     AS(POSITIVE, workload.training.temperature), "temperature", OF_OUR_MODEL,
     .usual = TYPED(ST_DEFAULT_TEMPERATURE)},
    {"--alpha", "X", ST_FOR_PLANNING, "the teacher's share in a student's loss",
     AS(AMOUNT, workload.training.alpha), "alpha", OF_OUR_MODEL,
     .usual = TYPED(ST_DEFAULT_ALPHA), .high = 1},
    {"--clip-norm", "X", ST_FOR_MODELS | ST_FOR_FIT,
     "scale the gradients down to this total norm",
     AS(POSITIVE, workload.training.clip_norm), "clip_norm", OF_MODEL | ST_NOT_FOR_RUNNER},
    {"--accumulate", "N", ST_FOR_PLANNING | ST_FOR_FIT,
     "with --torch or --hf: your loop adds up the gradients of N batches for each update",
     AS(INTEGER, accumulate), "accumulate", OF_MODEL, .usual = "1", .low = 1,
     .high = MAX_ACCUMULATE},
    {"--freeze", "GLOB", ST_FOR_MODELS,
     "do not train these parameters or modules; !GLOB makes an exception; may be repeated",
     AS(PATTERNS, workload.freeze), "freeze", OF_OUR_MODEL},
    {"--seed", "N", ST_FOR_MODELS | ST_FOR_FIT,
     "of synthetic data, dropout and built-in weights",
     AS(INTEGER, workload.seed), "seed", OF_MODEL, .usual = "0", .high = INT64_MAX},
    {"--seed", "N", ST_FOR_DOCTOR, "of the kernels' samples",
     AS(INTEGER, workload.seed), .usual = "0", .high = INT64_MAX},
    {"--recompute", "GLOB", ST_FOR_PLANNING,
     "recompute what these nodes or modules make; may be repeated",
     AS(PATTERNS, workload.recompute), "recompute", OF_OUR_MODEL},
    {"--swap", "GLOB", ST_FOR_PLANNING, "swap what these nodes or modules make; may be repeated",
     AS(PATTERNS, workload.swap), "swap", OF_OUR_MODEL},

    /* Where */
    {"--swap-dir", "FOLDER", ST_FOR_PLANNING,
     "on a disk, for a CPU's spill file (default: $TMPDIR, /var/tmp or /tmp)",
     AS(TEXT, swap_folder), "swap_folder", ST_SENT | ST_REPEATED},
    {"--device", "KIND", ST_FOR_DEVICES, "auto, cpu or cuda",
     AS(WORD, device), "device", ST_SENT | ST_REPEATED, .usual = "auto",
     .choices = st_device_kinds, .what = "device"},
    {"--threads", "N", ST_FOR_DEVICES, "default: one for each core that the process may use",
     AS(INTEGER, threads), "threads", ST_SENT | ST_REPEATED, .low = 1, .high = MAX_THREADS},

    {"--json", NULL, ST_FOR_ALL & ~ST_FOR_REPORT, "print one JSON object and nothing else",
     AS(SWITCH, json)},
    {"--from-python", NULL, ST_FOR_TUNE,
     "for steptune.tune: print no ranking, but progress, warnings and errors as lines of JSON",
     AS(SWITCH, from_python)},
    {"--help", NULL, ST_FOR_ALL, "show this help", AS(SWITCH, help), .letter = 'h'},
    {"--version", NULL, ST_FOR_ALL, "show the version", AS(SWITCH, version)},
};

const st_setting_rule st_setting_rules[] = {
    {"--python", ST_NEEDS_IT_OR_HF, "--torch",
     "--python runs the script of --torch, so it needs that, or --hf"},
    {"--accumulate", ST_NEEDS_IT_OR_HF, "--torch",
     "--accumulate describes a PyTorch loop, so it needs --torch or --hf; otherwise give the whole "
     "batch, and --set microbatches=N"},
    {"--lora", ST_NEEDS, "--hf",
     "--lora adapts the model of --hf, so it needs that; with --torch, add the adapters in your "
     "function"},
    {"--hf", ST_EXCLUDES, "--torch", "--hf and --torch each name the model; give one of them"},
    {"--hf", ST_EXCLUDES, "--runner", "--hf measures in PyTorch, so it cannot go with --runner"},
    {"--torch", ST_EXCLUDES, "--runner", "--torch is a runner, so it cannot go with --runner"},
    {"--force", ST_EXCLUDES, "--resume", "--force starts afresh, so it cannot go with --resume"},
    {"--phase", ST_NEEDS, "--trace", "--phase narrows a trace, so it needs --trace"},
    {"--plan", ST_EXCLUDES, "--set", "--plan fixes every knob, so it cannot go with --set"},
    {"--csv", ST_EXCLUDES, "--json", "--csv and --json are two formats; choose one"},
    {"--all", ST_EXCLUDES, "--top", "--all lists every trial, so it cannot go with --top"},
    {"--all", ST_EXCLUDES, "--pareto", "--all lists every trial, so it cannot go with --pareto"},
    {"--trial", ST_EXCLUDES, "--workload", "--trial names one plan by itself; leave out --workload"},
    {"--trial", ST_EXCLUDES, "--budget", "--trial names one plan by itself; leave out --budget"},
};
/* clang-format on */

const int st_setting_count = ST_COUNT(st_setting_table);
const int st_setting_rule_count = ST_COUNT(st_setting_rules);
