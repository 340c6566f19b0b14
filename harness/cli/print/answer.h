/* An answer in the terminal, within 80 columns. */
#pragma once

#include "harness/cli/answer/answer.h"

void st_print_sentences(const st_answer_of_budget *answer);

/* A line for each of `count` budgets of one workload. */
void st_print_curve(const st_answer_of_budget *answers, int32_t count);

/* After an empty line, if there are any. */
st_status st_print_next_steps(st_pool *pool, const st_next_steps *steps, st_error *error);

/* Its lines, without a break after the last. NULL when memory runs out. */
const char *st_format_next_step(st_pool *pool, const st_next_step *step);
