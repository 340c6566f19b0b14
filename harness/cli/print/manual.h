/* What the program says of itself, from its tables of commands, settings, models and knobs. The
 * build has it write the man page and the completion. */
#pragma once

#include "harness/cli/commands.h"
#include "harness/settings/table.h"

#define ST_MANUAL_COMMAND "internal-manual"
#define ST_COMPLETION_COMMAND "internal-completion"

/* --help: of one command, or with NULL the list of commands. */
void st_print_help(const st_command *command);

/* A setting's help, and its default. */
typedef struct {
    char text[512];
} st_explanation;
st_explanation st_explain_setting(const st_setting *row);

/* The man page, in roff. */
void st_print_manual(void);

/* The bash function from which completion.bash takes its words. */
void st_print_completion_words(void);
