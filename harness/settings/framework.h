/* The commands that start a runner other than our own: PyTorch's for --torch and --hf, and any for
 * --runner. A command is a list of words that ends in NULL. */
#pragma once

#include "core/base/pool.h"

/* The interpreter if --python names none: $STEPTUNE_PYTHON, which the command that pip installs
 * sets to its own, or else python3. */
const char *st_default_python(void);

/* NULL when memory runs out. */
const char *const *st_python_command(st_pool *pool, const char *python);

/* Splits --runner into words as a shell would, with nothing expanded. */
st_status st_split_command(st_pool *pool, const char *text, const char *const **command,
                           st_error *error);

/* Whether execvp would find it. */
bool st_program_exists(const char *name);
