/* What the files of this folder write with. A lack of memory sticks to the writer, so that they
 * read as prose, and it is checked once at the end. */
#pragma once

#include "core/text/units.h"
#include "harness/cli/answer/parts.h"

typedef struct {
    st_pool *pool;
    const st_results *results;
    const char *path;   /* of the results file */
    json_t *settings;   /* the run's; NULL if they cannot be read */
    const char *runner; /* the name of an outside runner; NULL for our own */
    st_objective objective;
    st_answer_of_budget *answer; /* the one at hand */
    bool out_of_memory;
} st_writer;

#define ST_WRITER_PUSH(writer, list, ...)                                                          \
    ((writer)->out_of_memory |= !ST_PUSH((writer)->pool, list, __VA_ARGS__))

st_writer st_writer_begin(st_pool *pool, const st_results *results, const char *path);
st_status st_writer_end(st_writer *self, st_error *error);

bool st_ran_in_pytorch(const st_writer *self);

/* Takes what an allocating function returned, and gives "" in place of NULL. */
const char *st_kept(st_writer *self, const char *text);

/* One printable line, in the pool. Never NULL. */
const char *st_phrase(st_writer *self, const char *format, ...) ST_PRINTF(2);

/* Adds a sentence to the answer at hand. */
#define ST_SAY(writer, ...)                                                                        \
    ST_WRITER_PUSH(writer, &(writer)->answer->sentences, st_phrase(writer, __VA_ARGS__))

/* "a", "a and b", "a, b and c" */
const char *st_enumerate(st_writer *self, const st_texts *items);

/* A share as "0.4%" or "12%". */
st_label st_format_percent(double share);

/* The answer's baseline of that kind, or NULL. */
const st_baseline_row *st_baseline_of(const st_writer *self, st_baseline_kind kind);
