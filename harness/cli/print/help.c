/* --help, from the tables of commands, settings and knobs. */
#include "harness/cli/print/manual.h"
#include "harness/cli/print/output.h"
#include "suite/models/models.h"

#include <string.h>

/* Where the text starts: after a command or model, and after an option or knob. */
enum { NAME_COLUMN = 12, OPTION_COLUMN = 28 };

static void print_entry(const char *term, const char *help, int column) {
    if (printf("  %-*s ", column - 3, term) > column)
        printf("\n%*s", column, "");
    st_print_wrapped(help, column);
}

static void print_model(const st_model *model) {
    char text[512];
    int length = snprintf(text, sizeof text, "%s:", model->summary);
    for (const st_model_option *option = model->options; option->name && length < (int)sizeof text;
         option++)
        length += snprintf(text + length, sizeof text - (size_t)length, " %s=%g", option->name,
                           option->fallback);
    print_entry(model->name, text, NAME_COLUMN);
}

static void print_models(void) {
    puts("\nMODEL is an ONNX file, or a built-in with options as in gpt:layers=12,seq=512:");
    for (int i = 0; i < st_model_names().count; i++)
        print_model(st_model_at(i));
}

static void print_overview(void) {
    puts("steptune finds the plan that makes a model's training step fastest within a\n"
         "memory budget.\n\n"
         "Usage: steptune COMMAND [ARGUMENT] [OPTION...]\n\n"
         "Commands:");
    for (int i = 0; i < st_command_count; i++)
        print_entry(st_command_table[i].name, st_command_table[i].summary, NAME_COLUMN);
    print_models();
    puts("\nsteptune COMMAND --help lists a command's options; steptune --version gives the\n"
         "version.\n\n"
         "Exit status: 0 done, 1 failed, 2 bad usage or input, 3 no plan fits the budget,\n"
         "4 compare found a regression, 75 stopped early, and resumable.");
}

st_explanation st_explain_setting(const st_setting *row) {
    st_explanation help;
    snprintf(help.text, sizeof help.text, row->usual ? "%s (default: %s)" : "%s", row->help,
             row->usual);
    return help;
}

static void print_option(const st_setting *option) {
    char letter[8] = "";
    if (option->letter)
        snprintf(letter, sizeof letter, "-%c, ", option->letter);
    char term[64];
    snprintf(term, sizeof term, "%s%s %s", letter, option->name,
             option->value ? option->value : "");
    print_entry(term, st_explain_setting(option).text, OPTION_COLUMN);
}

static void print_knobs(void) {
    puts("\nKnobs, each with its default value first:");
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++) {
        char choices[256];
        st_knob_format_choices(knob, choices, sizeof choices);
        char help[512];
        snprintf(help, sizeof help, "%s: %s", st_knob_summary(knob), choices);
        print_entry(st_knob_name(knob), help, OPTION_COLUMN);
    }
}

void st_print_help(const st_command *command) {
    if (!command) {
        print_overview();
        return;
    }
    const char *operand = command->operand ? command->operand : "";
    printf("Usage: steptune %s %s%s[OPTION...]\n\n", command->name, operand, *operand ? " " : "");
    st_print_wrapped(command->summary, 0);
    if (strcmp(operand, "MODEL") == 0)
        print_models();
    if (command->bit == ST_FOR_TUNE)
        puts("\nIt may also be a SUITE.yaml, which lists several models, budgets and knobs.");
    if (command->bit & ST_FOR_PLANNING)
        puts("With --torch or --hf there is no MODEL.");
    puts("\nOptions:");
    bool takes_knobs = false;
    ST_EACH_SETTING (option) {
        if (!(option->commands & command->bit))
            continue;
        print_option(option);
        takes_knobs |= option->kind == ST_KNOBS;
    }
    if (takes_knobs)
        print_knobs();
    printf("\nExample:\n  %s\n", command->example);
}
