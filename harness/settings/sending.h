/* Settings on their way out of this process: to a runner, or into the results. */
#pragma once

#include "harness/settings/table.h"

/* These return NULL when memory runs out. */

/* An object with the key and value of each setting that has the trait. */
json_t *st_settings_to_json(const st_settings *settings, int trait);

/* Those that have any of the traits and are not at their defaults, as a list of options that are
 * quoted for a shell: ["--lr 0.01", ...]. */
json_t *st_settings_to_options(const st_settings *settings, int traits);

/* The request that opens a runner: `kind` is "open", or "device" for one that needs no model. */
json_t *st_settings_to_request(const st_settings *settings, const char *kind);

/* For our own runner: the settings in that request, which they point into. */
st_status st_settings_from_request(st_pool *pool, const json_t *request, st_settings *settings,
                                   st_error *error);
