/* The gate that every output of every command passes before anything is written. It refuses
 *
 *   - a file that the command reads, by whatever name, also under --force;
 *   - a results file or a journal, unless it is tune's own output;
 *   - one file for two outputs, and a file that cannot be written.
 *
 * The table of settings says which options name files. Some inputs are known only once a runner has
 * opened the model, so a command changes no file until those have been checked too. */
#pragma once

#include "harness/settings/settings.h"

/* Checks the outputs, against one another and against the inputs that the options name. */
st_status st_gate_check(const st_settings *settings, st_error *error);

/* The latter alone, for each workload of a suite. */
st_status st_gate_check_inputs(const st_settings *settings, st_error *error);

/* Checks them against the files that a runner's reply to `open` lists. */
st_status st_gate_check_opened(const st_settings *settings, const st_file_list *files,
                               st_error *error);

/* Empties --log-file, to which runners then append. */
st_status st_gate_begin_log(const st_settings *settings, st_error *error);
