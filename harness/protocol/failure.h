/* Failures as replies. One travels with a code, such as "out_of_memory", which is an `st_status` by
 * another name, so that nobody has to search its message. */
#pragma once

#include "core/base/error.h"

#include <jansson.h>

/* What a runner sends in place of its reply. ST_RULED_OUT declines. NULL when memory runs out. */
json_t *st_failure_reply(const st_error *failure);

/* Of an "error" object as a runner sent it. Codes are optional, so for one without, this goes by
 * the words that docs/reference/runners.md lists. */
st_status st_failure_classify(const json_t *failure);

/* Makes a reply one that failed so. Its other keys, such as "notices", stay. */
st_status st_reply_fail(json_t *reply, const st_error *failure, st_error *error);

/* Fails as the runner did. The reply must be complete: "harness/protocol/replies.h". */
st_status st_reply_status(const json_t *reply, st_error *error);
