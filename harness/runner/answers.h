/* Our own runner's answer to each request. A request is a row of the table in answers.c. */
#pragma once

#include "harness/runner/server.h"

/* On success the caller owns the reply. */
typedef st_status st_answer(st_server *server, json_t *request, json_t **reply, st_error *error);

/* What this runner can do, as keys of the reply to `open`. NULL when memory runs out. */
json_t *st_own_capabilities(void);

/* Any request. */
st_answer st_server_answer;

/* Those in other files: opening.c and checks.c. A NULL reply counts as running out of memory. */
st_answer st_answer_open, st_answer_device, st_answer_kernel, st_answer_all_reduce;
