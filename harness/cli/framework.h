/* --torch and --runner: which program measures the trials, if not steptune itself. */
#pragma once

#include "harness/cli/options.h"

/* Refuses the options that do not go with it, and sets `runner_command` and the model. */
st_status st_framework_choose(st_options *options, st_error *error);

/* Whether its program, and the script of --torch, are there. */
st_status st_framework_check_files(const st_options *options, st_error *error);
