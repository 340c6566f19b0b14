/* The reply to `fit`: rows of predicted peaks, each for a candidate on a number of ranks. */
#pragma once

#include "core/base/error.h"

#include <jansson.h>

/* Checks it, fills in the defaults, and gives every candidate all its knobs. Fails with ST_CRASHED.
 */
st_status st_fit_reply_complete(const json_t *request, json_t *reply, st_error *error);
