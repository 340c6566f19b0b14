/* How to put a winner to use. */
#pragma once

#include "harness/cli/answer/writer.h"

/* Adds the steps for the answer at hand. Unless it `is_alone` in the run, they name its trial.
 * If it `has_siblings`, which are other budgets of its workload, they also name its budget. */
void st_add_usage(st_writer *self, bool is_alone, bool has_siblings);
