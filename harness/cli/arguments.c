/* Walks the arguments, by the tables of commands and settings. */
#include "harness/cli/arguments.h"

#include "harness/settings/rules.h"
#include "harness/settings/values.h"

#include <string.h>

typedef struct {
    const st_command *command;
    st_settings *settings;
    int next; /* argument */
} parser;

static bool is_option(const char *argument) {
    return argument[0] == '-' && argument[1] != '\0';
}

static bool is_help(const char *argument) {
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

/* `name` is "--output" or "-o". */
static const st_setting *find_option(const char *name, int commands) {
    ST_EACH_SETTING (row) {
        if ((row->commands & commands) &&
            (name[1] == '-' ? st_names_equal(row->name, name) : name[1] == row->letter))
            return row;
    }
    return NULL;
}

static st_status refuse_option(const parser *self, const char *name, const char *argument,
                               st_error *error) {
    const char *command = self->command->name;
    if (find_option(name, ST_FOR_ALL))
        return ST_FAIL(error, ST_BAD_INPUT, "%s does not take %s; see steptune %s --help", command,
                       name, command);
    st_texts names = {0};
    ST_EACH_SETTING (row) {
        if ((row->commands & self->command->bit) &&
            !ST_PUSH(self->settings->pool, &names, row->name))
            return ST_OUT_OF_MEMORY(error);
    }
    const char *typed = name[1] == '-' ? name : argument;
    const char *nearest = st_names_nearest(ST_NAMES(names.items, names.count), typed);
    if (nearest)
        return ST_FAIL(error, ST_BAD_INPUT, "unknown option %s; did you mean %s?", typed, nearest);
    return ST_FAIL(error, ST_BAD_INPUT, "unknown option %s; see steptune %s --help", typed,
                   command);
}

/* "--name", "--name=value", "--name value", "-o value", "-ovalue" or "-o=value". */
static st_status take_option(parser *self, const char *argument, st_error *error) {
    st_settings *settings = self->settings;
    size_t length = argument[1] == '-' ? strcspn(argument, "=") : 2;
    const char *name = st_pool_text(settings->pool, argument, length);
    if (!name)
        return ST_OUT_OF_MEMORY(error);
    /* "-optimizer" is a slip, and not "-o ptimizer". */
    int meant = argument[1] != '-' && argument[2]
                    ? st_names_find(ST_NAMES_OF_ROWS(st_setting_table, st_setting_count), argument)
                    : -1;
    if (meant >= 0 && st_setting_table[meant].commands)
        return ST_FAIL(error, ST_BAD_INPUT, "unknown option %s; did you mean -%s?", argument,
                       argument);
    const st_setting *row = find_option(name, self->command->bit);
    if (!row)
        return refuse_option(self, name, argument, error);

    const char *value = argument[length] ? argument + length + (argument[length] == '=') : NULL;
    if (!value && row->value && self->next < settings->argument_count &&
        strncmp(settings->arguments[self->next], "--", 2) != 0)
        value = settings->arguments[self->next++];
    if (!row->value && value)
        return ST_FAIL(error, ST_BAD_INPUT, "%s takes no value", row->name);
    if (row->value && (!value || !*value))
        return ST_FAIL(error, ST_BAD_INPUT, "%s needs a value, as in %s %s", row->name, row->name,
                       row->value);
    st_status status = st_settings_apply(settings, (st_given){row, value, NULL}, error);
    if (status != ST_OK)
        st_error_locate(error, "%s", row->name);
    return status;
}

static st_status take_operand(const parser *self, const char *argument, st_error *error) {
    const st_command *command = self->command;
    st_settings *settings = self->settings;
    if (!command->operand)
        return ST_FAIL(error, ST_BAD_INPUT, "%s takes only options, but got \"%s\"", command->name,
                       argument);
    if (settings->second_operand)
        return ST_FAIL(error, ST_BAD_INPUT, "compare takes two files, but also got \"%s\"",
                       argument);
    if (settings->operand && command->bit != ST_FOR_COMPARE)
        return ST_FAIL(error, ST_BAD_INPUT, "%s takes one %s, but got \"%s\" and \"%s\"",
                       command->name, command->operand, settings->operand, argument);
    *(settings->operand ? &settings->second_operand : &settings->operand) = argument;
    return ST_OK;
}

static st_status check_complete(const st_command *command, const st_settings *settings,
                                st_error *error) {
    if (command->bit == ST_FOR_COMPARE && !settings->second_operand)
        return ST_FAIL(error, ST_BAD_INPUT, "compare needs two results files, as in: %s",
                       command->example);
    bool runner_has_model = (command->bit & ST_FOR_MODELS) && st_settings_name_runner(settings);
    if (command->operand && !runner_has_model && (!settings->operand || !*settings->operand))
        return ST_FAIL(error, ST_BAD_INPUT, "%s needs a %s, as in: %s", command->name,
                       command->operand, command->example);
    if (command->required && !st_settings_given(settings, command->required))
        return ST_FAIL(error, ST_BAD_INPUT, "%s needs %s, as in: %s", command->name,
                       command->required, command->example);
    return ST_OK;
}

static st_status take_arguments(const st_command *command, st_settings *settings, st_error *error) {
    /* Whoever asks for help gets it, whatever else is wrong. */
    for (int i = 2; i < settings->argument_count && strcmp(settings->arguments[i], "--") != 0; i++)
        settings->help |= is_help(settings->arguments[i]);
    parser self = {command, settings, .next = 2};
    for (bool only_operands = false; !settings->help && self.next < settings->argument_count;) {
        const char *argument = settings->arguments[self.next++];
        if (only_operands || !is_option(argument))
            ST_TRY(take_operand(&self, argument, error));
        else if (strcmp(argument, "--") == 0)
            only_operands = true;
        else
            ST_TRY(take_option(&self, argument, error));
    }
    if (settings->help || settings->version)
        return ST_OK;
    if (command->bit != ST_FOR_TUNE ||
        !st_settings_name_suite(settings)) /* else each workload's are */
        ST_TRY(st_settings_finish(settings, error));
    return check_complete(command, settings, error);
}

st_status st_parse_arguments(st_pool *pool, int count, char *const *arguments,
                             const st_command **command, st_settings *settings, st_error *error) {
    if (count < 2)
        return ST_FAIL(error, ST_BAD_INPUT, "no command was given; see steptune --help");
    const char *first = arguments[1];
    bool help = is_help(first) || strcmp(first, "help") == 0,
         version = strcmp(first, "--version") == 0;
    const char *name = !help ? first : count > 2 ? arguments[2] : "--help";
    if (is_option(name) && !help && !version)
        return ST_FAIL(error, ST_BAD_INPUT, "expected a command, but got %s; see steptune --help",
                       first);
    int row = -1;
    if (!is_option(name))
        ST_TRY(st_names_parse(ST_NAMES_OF_ROWS(st_command_table, st_command_count), "command", name,
                              &row, error));
    *command = row < 0 ? NULL : &st_command_table[row];
    ST_TRY(st_settings_begin(pool, *command ? (*command)->bit : 0, settings, error));
    settings->argument_count = count;
    settings->arguments = arguments;
    settings->help = help;
    settings->version = version;
    return *command ? take_arguments(*command, settings, error) : ST_OK;
}
