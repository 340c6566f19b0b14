/* Builds a command in parts. Every word is quoted for a shell, so whatever a results file holds
 * stays an argument. */
#pragma once

#include "harness/cli/answer/writer.h"

/* "steptune NAME", under mpirun for more than one rank. */
st_texts st_begin_command(st_writer *self, const char *name, int64_t ranks);

void st_add_part(st_writer *self, st_texts *command, const char *const *words, int count);
void st_add_option(st_writer *self, st_texts *command, const char *option, const char *value);

/* The arguments that give a command the trial's workload and device. */
void st_add_workload(st_writer *self, st_texts *command, const st_trial_row *trial);

/* A budget of at least so many bytes, as it is typed: "141MiB". */
const char *st_word_budget(st_writer *self, int64_t bytes);

/* "checkpoint=none,block", from the values that the settings have of a knob. */
const char *st_word_listing(st_writer *self, const char *knob, const json_t *values);
