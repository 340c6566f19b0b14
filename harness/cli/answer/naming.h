/* Names plans by what they do. */
#pragma once

#include "harness/cli/answer/writer.h"
#include "strategies/knobs.h"

/* The winner of the answer at hand. One that it inherits from the `previous` answer, which may be
 * NULL, keeps its name. */
const char *st_name_winner(st_writer *self, const st_answer_of_budget *previous);

const char *st_name_baseline(st_writer *self, const st_baseline_row *baseline);

/* False for knobs or values of a later release. */
bool st_read_candidate(st_writer *self, const char *json, st_candidate *candidate);
