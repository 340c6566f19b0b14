/* The commands. A command is one row of the table in commands.c and one file in commands/, which
 * has other folders do the work, and prints the result.
 *
 * The result goes to standard output, which `main` flushes and checks. A command never prints its
 * error: `main` does, and under an MPI launcher only on rank 0. So one of ST_FOR_RANKS starts and
 * ends MPI itself, and returns the same status on every rank and the message on rank 0. Any other
 * never starts MPI, and under a launcher is called on rank 0 alone. */
#pragma once

#include "harness/settings/settings.h"

typedef st_status st_command_function(const st_settings *settings, st_error *error);

typedef struct {
    const char *name;
    int bit;              /* its ST_FOR_... */
    const char *operand;  /* "MODEL", or NULL if it takes none */
    const char *required; /* the name of an option that must be given, or NULL */
    st_command_function *run;
    const char *summary; /* one line */
    const char *example; /* a whole command line */
} st_command;

extern const st_command st_command_table[];
extern const int st_command_count;

st_command_function st_command_inspect, st_command_fit, st_command_plan, st_command_run,
    st_command_tune, st_command_show, st_command_report, st_command_export, st_command_compare,
    st_command_doctor;
