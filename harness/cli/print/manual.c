/* The man page. */
#include "harness/cli/print/manual.h"

#include "suite/models/models.h"

#include <stdio.h>

/* Text that roff must neither obey nor prettify, since users copy from it. */
static void print_text(const char *text) {
    fputs("\\&", stdout);
    for (; *text; text++) {
        const char *escape = *text == '-'    ? "\\-"
                             : *text == '\\' ? "\\e"
                             : *text == '\'' ? "\\(aq"
                                             : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*text);
    }
}

static void print_line(const char *text) {
    print_text(text);
    putchar('\n');
}

static void print_term(const char *name, const char *value) {
    fputs("\\fB", stdout);
    print_text(name);
    fputs(value ? " \\fI" : "", stdout);
    print_text(value ? value : "");
    puts("\\fR");
}

static void print_entry(const char *name, const char *text) {
    puts(".TP");
    print_term(name, NULL);
    print_line(text);
}

static void print_options(const st_command *command) {
    ST_EACH_SETTING (option) {
        bool common = option->commands == ST_FOR_ALL;
        if (command ? common || !(option->commands & command->bit) : !common)
            continue;
        puts(".TP");
        if (option->letter)
            printf("\\fB\\-%c\\fR, ", option->letter);
        print_term(option->name, option->value);
        print_line(st_explain_setting(option).text);
    }
}

static void print_command(const st_command *command) {
    printf(".SS steptune %s %s\n", command->name, command->operand ? command->operand : "");
    print_line(command->summary);
    puts(".IP\n.EX");
    print_line(command->example);
    puts(".EE");
    print_options(command);
}

static void print_models(void) {
    puts(".SH MODELS\nMODEL is an ONNX file, or a built-in with options as in\n"
         ".BR gpt:layers=12,seq=512 .\n"
         "For tune it may also be a SUITE.yaml, which lists several models, budgets and knobs.");
    for (int i = 0; i < st_model_names().count; i++) {
        const st_model *model = st_model_at(i);
        print_entry(model->name, model->summary);
        puts(".br");
        for (const st_model_option *option = model->options; option->name; option++)
            printf("%s=%g\n", option->name, option->fallback);
    }
}

static void print_knobs(void) {
    puts(".SH KNOBS\nThese are what\n.B \\-\\-set\ntakes, each with its default value first.");
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++) {
        char choices[256];
        st_knob_format_choices(knob, choices, sizeof choices);
        print_entry(st_knob_name(knob), st_knob_summary(knob));
        puts(".br");
        print_line(choices);
    }
}

void st_print_manual(void) {
    puts(".TH STEPTUNE 1 \"\" \"steptune " STEPTUNE_VERSION "\" \"User Commands\"\n.nh\n.ad l\n"
         ".SH NAME\nsteptune \\- find the fastest training step within a memory budget\n"
         ".SH SYNOPSIS\n.B steptune\n.I COMMAND\n.RI [ ARGUMENT ]\n.RI [ OPTION ...]\n"
         ".SH DESCRIPTION\nsteptune builds a model's training graph, spreads candidate plans over "
         "MPI ranks, measures each, checks its gradients, and stores everything in HDF5.");
    for (int i = 0; i < st_command_count; i++)
        print_entry(st_command_table[i].name, st_command_table[i].summary);
    puts(".SH OPTIONS\nEvery command takes these.");
    print_options(NULL);
    puts(".SH COMMANDS");
    for (int i = 0; i < st_command_count; i++)
        print_command(&st_command_table[i]);
    print_models();
    print_knobs();
    puts(".SH EXIT STATUS");
    print_entry("0", "done");
    print_entry("1", "failed");
    print_entry("2", "bad usage or input");
    print_entry("3", "no plan fits the budget");
    print_entry("4", "compare found a regression");
    print_entry("75", "stopped early, and resumable");
    puts(".SH ENVIRONMENT");
    print_entry("NO_COLOR", "unless empty, turns off colour, which only a terminal gets anyway");
    puts(".SH SEE ALSO\n.BR mpirun (1),\n.BR h5dump (1)");
}
