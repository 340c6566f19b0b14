/* The answer: what a run found for each workload and budget, in a few sentences, and what to do
 * next. `tune`, `show`, their JSON and the report all take it from here. docs/tasks/answer.md
 * explains it. */
#pragma once

#include "harness/cli/answer/parts.h"

typedef struct {
    ST_LIST(st_answer_of_budget) answers; /* in the order of the curve */
    st_next_steps next;                   /* for the whole run: how to go on with its search */
    st_texts warnings;                    /* about its ranks */
    const char *runner;                   /* the name of an outside runner; NULL for our own */
} st_run_answer;

/* `path` is the results file, as the user would type it. All texts are printable UTF-8, and live in
 * the pool or the results. */
st_status st_answer_run(st_pool *pool, const st_results *results, const char *path,
                        st_run_answer *answer, st_error *error);

/* The list that JSON has under "answers". NULL when memory runs out. */
json_t *st_answers_to_json(const st_run_answer *answer);

/* For a search that left no results, as no plan came within the budget: the same search within
 * `needed_bytes`. `results` describes the run. */
st_status st_suggest_budget(st_pool *pool, const st_results *results, int64_t needed_bytes,
                            st_next_step *step, st_error *error);
