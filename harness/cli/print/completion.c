/* The words for bash completion, as a function that completion.bash asks. */
#include "core/program.h"
#include "harness/cli/print/manual.h"
#include "suite/models/models.h"

#include <stdio.h>
#include <string.h>

static void print_names(const char *question, st_names names) {
    printf("    %s) echo '", question);
    for (int i = 0; i < names.count; i++)
        printf(" %s", st_names_at(names, i));
    puts("' ;;");
}

static void print_choices(const st_setting *option) {
    for (int i = 0; option->choices && i < option->choices().count; i++)
        printf(" %s", st_names_at(option->choices(), i));
    for (st_phase phase = 0; option->kind == ST_PHASES && phase < ST_PHASE_COUNT; phase++)
        printf(" %s", st_phase_name(phase));
}

static void print_command(const st_command *command) {
    printf("    'operand %s') echo '%s' ;;\n", command->name,
           command->operand ? command->operand : "");
    printf("    'options %s') echo '", command->name);
    ST_EACH_SETTING (option)
        if (option->commands & command->bit)
            printf(" %s", option->name);
    puts("' ;;");
    ST_EACH_SETTING (option) {
        if (!(option->commands & command->bit) || !option->value)
            continue;
        printf("    'value %s %s'", command->name, option->name);
        if (option->letter)
            printf(" | 'value %s -%c'", command->name, option->letter);
        printf(") echo '%s", option->value);
        print_choices(option);
        puts("' ;;");
    }
}

static void print_knobs(void) {
    const char *names[ST_KNOB_COUNT];
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++) {
        char choices[256], *rest = choices;
        st_knob_format_choices(knob, choices, sizeof choices);
        names[knob] = st_knob_name(knob);
        printf("    'knob %s') echo '", names[knob]);
        for (const char *choice; (choice = strsep(&rest, ","));)
            if (!strchr(choice + 1, ' ')) /* not "or any number ..." */
                fputs(choice, stdout);
        puts("' ;;");
    }
    print_names("knobs", ST_NAMES(names, ST_KNOB_COUNT));
}

void st_print_completion_words(void) {
    puts("# Written by steptune's build, from its tables.\n_steptune_words() {\n    case $* in");
    print_names("commands", ST_NAMES_OF_ROWS(st_command_table, st_command_count));
    print_names("models", st_model_names());
    print_knobs();
    for (int i = 0; i < st_command_count; i++)
        print_command(&st_command_table[i]);
    puts("    esac\n}\n");
}
