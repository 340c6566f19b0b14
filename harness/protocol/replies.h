/* Checks a runner's replies, and fills in what they leave out. A complete reply has every key that
 * docs/reference/runners.md lists for its request, each of the right kind, or else an "error" with
 * a code. Fingerprints of models and programs, and digests, have become whole numbers. */
#pragma once

#include "kernels/device.h"

#include <jansson.h>

/* A reply that declines, or is malformed, becomes an error. This fails only if memory runs out. */
st_status st_reply_complete(const json_t *request, json_t *reply, st_error *error);

/* What a runner, or the judge, found of a plan or a trial. */
typedef enum {
    ST_VERDICT_OK,
    ST_VERDICT_OVER_BUDGET,
    ST_VERDICT_WRONG,  /* it failed the check */
    ST_VERDICT_UNSURE, /* likewise, but the model is too touchy for the check to tell */
} st_verdict;

st_verdict st_reply_verdict(const json_t *reply);

/* Sets "verdict" and "message". */
st_status st_reply_condemn(json_t *reply, st_verdict verdict, const char *why, st_error *error);

/* One entry of a trial's "phase_ms". NULL when memory runs out. */
json_t *st_step_time_to_json(const st_step_time *time);
st_step_time st_step_time_from_json(const json_t *entry);
