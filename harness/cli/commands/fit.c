/* steptune fit: whether a PyTorch model fits on so many ranks, by prediction alone. */
#include "harness/cli/answer/fit.h"
#include "core/text/json.h"
#include "harness/cli/commands.h"
#include "harness/cli/print/answer.h"
#include "harness/cli/print/output.h"
#include "harness/cli/print/prediction.h"
#include "harness/cli/print/progress.h"

static st_status print(st_prediction *prediction, st_error *error) {
    st_pool *pool = &prediction->workloads.pool;
    st_fit_advice advice;
    ST_TRY(st_advise_on_fit(pool, prediction, &advice, error));
    if (prediction->settings->json)
        return st_print_json(
            st_json_merge(json_incref(prediction->reply),
                          json_pack("{sI sb ss ss}", "budget_bytes",
                                    (json_int_t)prediction->budget_bytes, "predicted", true,
                                    "advice", advice.sentence, "command", advice.command)),
            error);
    const char *step = st_format_next_step(pool, &advice.step);
    if (!step)
        return ST_OUT_OF_MEMORY(error);
    st_print_predicted_peaks(prediction);
    putchar('\n');
    st_print_wrapped(advice.sentence, 0);
    puts(step);
    return ST_OK;
}

static st_status lead(const st_settings *settings, st_ranks *ranks, st_error *error) {
    st_prediction prediction;
    st_status status = st_prediction_make(&prediction, settings, ranks, error);
    status = status == ST_OK ? print(&prediction, error) : status;
    if (status == ST_OK && !st_json_flag_at(prediction.choice, "fits"))
        status = ST_FAIL(error, ST_NO_FIT, "no plan is predicted to fit in %s",
                         st_format_bytes(prediction.budget_bytes).text);
    st_prediction_release(&prediction);
    return status;
}

st_status st_command_fit(const st_settings *settings, st_error *error) {
    st_progress progress = st_progress_start(false);
    return st_lead_ranks(settings, &progress.display, lead, error);
}
