/* Losses first, then gradients, and then memory. */
#include "harness/judge/verdict.h"

#include "core/text/json.h"
#include "core/text/units.h"
#include "harness/judge/check.h"
#include "harness/protocol/keys.h"
#include "harness/protocol/replies.h"

#include <math.h>

/* Only the runner can tell that a NaN did no harm, as that of a batch without targets. */
static st_status judge_losses(json_t *reply, st_error *error) {
    const json_t *losses = json_object_get(reply, "losses");
    size_t count = st_json_flag_at(reply, "stayed_finite") ? 0 : json_array_size(losses);
    for (size_t step = 0; step < count; step++) {
        double loss = NAN;
        st_json_read_number(json_array_get(losses, step), &loss);
        if (isfinite(loss))
            continue;
        char why[64];
        snprintf(why, sizeof why, "the loss is not finite in step %zu", step + 1);
        return st_reply_condemn(reply, ST_VERDICT_WRONG, why, error);
    }
    return ST_OK;
}

static st_status judge_gradients(const json_t *check, json_t *reply, st_error *error) {
    st_check_result result;
    ST_TRY(st_check_apply(check, json_object_get(reply, "fingerprint"), &result, error));
    if (result.outcome != ST_CHECK_PASSED) {
        char why[ST_CHECK_MESSAGE_BYTES];
        st_check_explain(&result, why, sizeof why);
        ST_TRY(st_reply_condemn(
            reply, result.outcome == ST_CHECK_UNSURE ? ST_VERDICT_UNSURE : ST_VERDICT_WRONG, why,
            error));
    }
    json_object_del(reply, "fingerprint");
    ST_TRY(st_key_set(reply, "gradient_error", st_json_number(result.error), error));
    return st_key_set(reply, "gradient_tolerance", st_json_number(result.tolerance), error);
}

/* An arena is the budget's whole concern. The process's growth, which is all that such a runner can
 * measure, also has its libraries' code and stacks. */
static st_status judge_memory(const st_standards *standards, json_t *reply, st_error *error) {
    const json_t *plan = st_key_given(reply, "plan") ? json_object_get(reply, "plan") : reply;
    int64_t planned = st_json_integer_at(json_object_get(plan, "summary"), "planned_peak_bytes");
    int64_t measured = standards->has_arena ? 0 : st_json_integer_at(reply, "measured_peak_bytes");
    char why[128];
    if (planned > standards->budget_bytes)
        snprintf(why, sizeof why, "needs %s", st_format_bytes_up(planned).text);
    else if (measured > standards->budget_bytes)
        snprintf(why, sizeof why, "it took %s when it ran", st_format_bytes_up(measured).text);
    else
        return ST_OK;
    return st_reply_condemn(reply, ST_VERDICT_OVER_BUDGET, why, error);
}

st_status st_judge(const st_standards *standards, json_t *reply, st_error *error) {
    if (standards->must_stay_finite && st_reply_verdict(reply) == ST_VERDICT_OK)
        ST_TRY(judge_losses(reply, error));
    if (standards->check && st_reply_verdict(reply) == ST_VERDICT_OK)
        ST_TRY(judge_gradients(standards->check, reply, error));
    if (standards->budget_bytes > 0 && st_reply_verdict(reply) == ST_VERDICT_OK)
        return judge_memory(standards, reply, error);
    return ST_OK;
}
