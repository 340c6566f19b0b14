/* From the words of a command line to a command and its settings. */
#pragma once

#include "harness/cli/commands.h"

/* Checks all that can be checked without opening a file, including that the command has its operand
 * and the option that it requires. `command` is NULL only with --help or --version. The settings
 * point into the arguments and the pool. */
st_status st_parse_arguments(st_pool *pool, int count, char *const *arguments,
                             const st_command **command, st_settings *settings, st_error *error);
