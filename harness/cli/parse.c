/* Walks the arguments, by the tables of commands and options. */
#include "harness/cli/commands.h"
#include "harness/cli/framework.h"
#include "suite/suite_file.h"

#include <math.h>
#include <string.h>

enum { DEFAULT_QUALITY_STEPS = 200, DEFAULT_RANK_TIMEOUT_SECONDS = 30 };
static const double DEFAULT_THRESHOLD = 0.05;

typedef struct {
    st_options *options;
    int next; /* argument */
    bool has_required_option;
} parser;

static bool is_option(const char *argument) {
    return argument[0] == '-' && argument[1] != '\0';
}

static bool is_help(const char *argument) {
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static bool is_named(const st_option *option, const char *name) {
    return name[1] == '-' ? st_names_equal(option->name, name) : name[1] == option->letter;
}

static const st_option *find_option(const char *name, int commands) {
    for (int i = 0; i < st_option_count; i++)
        if ((st_option_table[i].commands & commands) && is_named(&st_option_table[i], name))
            return &st_option_table[i];
    return NULL;
}

static st_status refuse_option(st_options *options, const char *name, const char *argument,
                               st_error *error) {
    const char *command = options->command->name;
    if (find_option(name, ST_FOR_ALL))
        return ST_FAIL(error, ST_BAD_INPUT, "%s does not take %s; see steptune %s --help", command,
                       name, command);
    ST_LIST(const char *) names = {0};
    for (int i = 0; i < st_option_count; i++)
        if ((st_option_table[i].commands & options->command->bit) &&
            !ST_PUSH(&options->pool, &names, st_option_table[i].name))
            return ST_OUT_OF_MEMORY(error);
    const char *typed = name[1] == '-' ? name : argument;
    const char *nearest = st_names_nearest(ST_NAMES(names.items, names.count), typed);
    if (nearest)
        return ST_FAIL(error, ST_BAD_INPUT, "unknown option %s; did you mean %s?", typed, nearest);
    return ST_FAIL(error, ST_BAD_INPUT, "unknown option %s; see steptune %s --help", typed,
                   command);
}

static st_status apply_option(st_options *options, const st_option *option, const char *value,
                              st_error *error) {
    void *field = (char *)options + option->field;
    if (!option->value && value)
        return ST_FAIL(error, ST_BAD_INPUT, "%s takes no value", option->name);
    if (option->value && (!value || !*value))
        return ST_FAIL(error, ST_BAD_INPUT, "%s needs a value, as in %s %s", option->name,
                       option->name, option->value);
    if (!option->value) {
        *(bool *)field = true;
    } else if (!option->parse) {
        *(const char **)field = value;
    } else if (option->parse(options, value, error) != ST_OK) {
        st_error_locate(error, "%s", option->name);
        return error->status;
    }
    return ST_OK;
}

/* "--name", "--name=value", "--name value", "-o value", "-ovalue" or "-o=value". */
static st_status take_option(parser *self, const char *argument, st_error *error) {
    st_options *options = self->options;
    size_t length = argument[1] == '-' ? strcspn(argument, "=") : 2;
    const char *name = st_pool_text(&options->pool, argument, length);
    if (!name)
        return ST_OUT_OF_MEMORY(error);
    /* "-optimizer" is a slip, and not "-o ptimizer". */
    bool lacks_dash =
        argument[1] != '-' && argument[2] &&
        st_names_find(ST_NAMES_OF_ROWS(st_option_table, st_option_count), argument) >= 0;
    if (lacks_dash)
        return ST_FAIL(error, ST_BAD_INPUT, "unknown option %s; did you mean -%s?", argument,
                       argument);
    const st_option *option = find_option(name, options->command->bit);
    if (!option)
        return refuse_option(options, name, argument, error);
    const char *value = argument[length] ? argument + length + (argument[length] == '=') : NULL;
    if (!value && option->value && self->next < options->argument_count &&
        strncmp(options->arguments[self->next], "--", 2) != 0)
        value = options->arguments[self->next++];
    if (options->command->required && strcmp(option->name, options->command->required) == 0)
        self->has_required_option = true;
    if (!ST_PUSH(&options->pool, &options->given, option->name))
        return ST_OUT_OF_MEMORY(error);
    return apply_option(options, option, value, error);
}

static st_status take_operand(st_options *options, const char *argument, st_error *error) {
    if (!options->command->operand)
        return ST_FAIL(error, ST_BAD_INPUT, "%s takes only options, but got \"%s\"",
                       options->command->name, argument);
    if (options->operand && options->command->bit == ST_FOR_COMPARE) {
        if (options->second_operand)
            return ST_FAIL(error, ST_BAD_INPUT, "compare takes two files, but also got \"%s\"",
                           argument);
        options->second_operand = argument;
        return ST_OK;
    }
    if (options->operand)
        return ST_FAIL(error, ST_BAD_INPUT, "%s takes one %s, but got \"%s\" and \"%s\"",
                       options->command->name, options->command->operand, options->operand,
                       argument);
    options->operand = argument;
    return ST_OK;
}

static st_status take_command(st_options *options, const char *name, st_error *error) {
    int row = 0;
    ST_TRY(st_names_parse(ST_NAMES_OF_ROWS(st_command_table, st_command_count), "command", name,
                          &row, error));
    options->command = &st_command_table[row];
    return ST_OK;
}

static bool sets_a_knob(const st_space *space) {
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (space->counts[knob] > 0)
            return true;
    return false;
}

static st_status check_complete(const parser *self, st_error *error) {
    const st_options *options = self->options;
    const st_command *command = options->command;
    if (command->bit == ST_FOR_COMPARE && !options->second_operand)
        return ST_FAIL(error, ST_BAD_INPUT, "compare needs two results files, as in: %s",
                       command->example);
    if (command->operand && !options->runner_command && (!options->operand || !*options->operand))
        return ST_FAIL(error, ST_BAD_INPUT, "%s needs a %s, as in: %s", command->name,
                       command->operand, command->example);
    if (command->required && !self->has_required_option)
        return ST_FAIL(error, ST_BAD_INPUT, "%s needs %s, as in: %s", command->name,
                       command->required, command->example);
    if (command->bit != ST_FOR_TUNE && command->operand && strcmp(command->operand, "MODEL") == 0 &&
        st_is_suite_file(options->operand))
        return ST_FAIL(error, ST_BAD_INPUT, "%s is a suite file, which only tune takes",
                       options->operand);
    bool lists = options->budgets.count > 1;
    for (int32_t i = 0; i < options->dims.count; i++)
        lists |= options->dims.items[i].settings.count > 1;
    if (lists && command->bit != ST_FOR_TUNE)
        return ST_FAIL(error, ST_BAD_INPUT, "only tune takes several values of --budget or --dim");
    if (options->force && options->resume)
        return ST_FAIL(error, ST_BAD_INPUT, "--force starts afresh, so it cannot go with --resume");
    if (options->trace_phases && !options->trace_path)
        return ST_FAIL(error, ST_BAD_INPUT, "--phase narrows a trace, so it needs --trace");
    if (options->plan_path && sets_a_knob(&options->space))
        return ST_FAIL(error, ST_BAD_INPUT, "--plan fixes every knob, so it cannot go with --set");
    return ST_OK;
}

st_status st_options_finish(st_options *options, st_error *error) {
    options->layer++;
    /* Whoever asks for help gets it, whatever else is wrong. */
    for (int i = 2; i < options->argument_count && strcmp(options->arguments[i], "--") != 0; i++)
        options->help |= is_help(options->arguments[i]);
    parser self = {.options = options, .next = 2};
    bool only_operands = false;
    while (!options->help && self.next < options->argument_count) {
        const char *argument = options->arguments[self.next++];
        if (only_operands || !is_option(argument))
            ST_TRY(take_operand(options, argument, error));
        else if (strcmp(argument, "--") == 0)
            only_operands = true;
        else
            ST_TRY(take_option(&self, argument, error));
    }
    if (!options->setup.workload.model)
        options->setup.workload.model = options->operand;
    if (options->help || options->version)
        return ST_OK;
    ST_TRY(st_framework_choose(options, error));
    return check_complete(&self, error);
}

void st_options_begin(const st_options *given, st_options *options) {
    *options = (st_options){
        .argument_count = given->argument_count,
        .arguments = given->arguments,
        .command = given->command,
        .setup = {.workload = {.learning_rate = ST_DEFAULT_LEARNING_RATE,
                               .temperature = ST_DEFAULT_TEMPERATURE,
                               .alpha = ST_DEFAULT_ALPHA},
                  .device = "auto"},
        .warmup = -1,
        .steps = -1,
        .team_size = 1,
        .quality_steps = DEFAULT_QUALITY_STEPS,
        .max_loss_increase = NAN,
        .rank_timeout_seconds = DEFAULT_RANK_TIMEOUT_SECONDS,
        .threshold = DEFAULT_THRESHOLD,
        .trial = -1,
    };
}

st_status st_options_apply(st_options *options, const char *name, const char *value,
                           st_error *error) {
    const st_option *option = find_option(name, options->command->bit);
    return option->parse ? option->parse(options, value, error)
                         : apply_option(options, option, value, error);
}

void st_options_switch(st_options *options, const char *name, bool on) {
    *(bool *)((char *)options + find_option(name, options->command->bit)->field) = on;
}

st_status st_options_parse(int count, char *const *arguments, st_options *options,
                           st_error *error) {
    st_options_begin(&(st_options){.argument_count = count, .arguments = arguments}, options);
    if (count < 2)
        return ST_FAIL(error, ST_BAD_INPUT, "no command was given; see steptune --help");
    const char *first = arguments[1];
    options->version = strcmp(first, "--version") == 0;
    options->help = is_help(first) || strcmp(first, "help") == 0;
    if (options->help && count > 2 && !is_option(arguments[2]))
        return take_command(options, arguments[2], error);
    if (options->help || options->version)
        return ST_OK;
    if (is_option(first))
        return ST_FAIL(error, ST_BAD_INPUT, "expected a command, but got %s; see steptune --help",
                       first);
    ST_TRY(take_command(options, first, error));
    return st_options_finish(options, error);
}

void st_options_release(st_options *options) {
    st_pool_release(&options->pool);
}
