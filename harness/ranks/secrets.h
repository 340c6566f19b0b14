/* Keeps tokens and passwords out of the results, which people pass around. They may be in an
 * outside runner's command or environment, and from there in whatever the runner says. A command is
 * a list of words that ends in NULL. Functions that return a pointer give NULL when memory runs
 * out. */
#pragma once

#include "core/base/pool.h"

#include <jansson.h>

/* Whether the name of its option or variable says so, as in "--token WORD" or "HF_TOKEN=...". */
bool st_word_is_secret(const char *const *command, const char *const *word);

/* A command as it is stored, quoted for a shell. Nobody can tell every secret by its looks, so it
 * keeps only what is known to be none: programs, files, the names of options and variables, and
 * short numbers. All else is "***". */
const char *st_command_in_public(st_pool *pool, const char *const *command);

/* Tells commands apart, but for the values whose names say that they are secret. It is too short to
 * confirm a guess of any other. */
uint32_t st_command_digest(const char *const *command);

typedef struct {
    const char *text;
    size_t length;
    bool is_named; /* as in HUB_TOKEN=..., or by its place in a URL; else it only may be one */
} st_secret;

typedef ST_LIST(st_secret) st_secrets;

/* Those of the command, of this process's environment, and of the model and the data that the
 * runner is passed, which may be NULL. They point into these. False when memory runs out. */
bool st_secrets_find(st_pool *pool, const char *const *command, const char *model, const char *data,
                     st_secrets *secrets);

/* A copy with "***" for each named secret. */
const char *st_secrets_hide(st_pool *pool, const st_secrets *secrets, const char *text);

/* Takes them out of those texts of a runner's reply that are for people. `open` is the request that
 * opened the runner. False when memory runs out. */
bool st_reply_hide_secrets(const char *const *command, const json_t *open, json_t *reply);
