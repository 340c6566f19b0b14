/* Which trials `show --top` and `--pareto` keep. */
#pragma once

#include "harness/settings/settings.h"
#include "results/results.h"

static inline bool st_selection_narrows(const st_settings *settings) {
    return settings->top > 0 || settings->pareto;
}

/* Whether a trial is kept, given how many better ones of its workload and budget were. */
static inline bool st_selection_keeps(const st_settings *settings, const st_trial_row *trial,
                                      int64_t kept) {
    if (!st_selection_narrows(settings))
        return true;
    return trial->status == ST_STATUS_OK && (!settings->pareto || trial->pareto) &&
           (settings->top == 0 || kept < settings->top);
}
