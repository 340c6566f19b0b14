/* The files that an outside runner is handed, by which --resume notices a change that the runner's
 * own digests may not cover: its script, and weights or data that its command names. */
#pragma once

#include "core/base/error.h"

#include <jansson.h>
#include <time.h>

/* The file or folder that a command's word names, as a whole or after "="; NULL if there is none.
 */
const char *st_path_in_word(const char *word);

typedef struct {
    const char *const *command;
    const char *folders[2];  /* the model and the data, if nothing else covers them; or NULL */
    const char *output;      /* tune's, which may lie in one of those folders */
    struct timespec started; /* what has been written since is the runner's output, not its input */
} st_runner_inputs;

/* An object from paths to hashes. Of folders it takes the first 1,024 files, up to 8 GiB. NULL when
 * memory runs out. */
json_t *st_runner_inputs_digest(const st_runner_inputs *inputs);

/* Fails, naming the file, if one is gone or holds something else. `digests` may be NULL. */
st_status st_runner_inputs_check(json_t *digests, st_error *error);
