/* Ratios with their intervals. */
#include "harness/cli/answer/ratios.h"

#include <math.h>

static bool is_interval(double low, double high) {
    return isfinite(low) && isfinite(high) && low > 0 && high > 0;
}

/* An end that is close to 1 gets a further digit, since it matters on which side it lies. */
static const char *word_speed(st_writer *self, double ratio, double low, double high) {
    if (!is_interval(low, high))
        return st_phrase(self, "%.2f times as fast (too few timings for an interval)", ratio);
    int digits = fabs(low - 1) < 0.005 || fabs(high - 1) < 0.005 ? 3 : 2;
    if (high < 1)
        return st_phrase(self, "%.*f times as slow (95%% interval %.*f to %.*f)", digits, 1 / ratio,
                         digits, 1 / high, digits, 1 / low);
    return st_phrase(self, "%.*f times as fast (95%% interval %.*f to %.*f)", digits, ratio, digits,
                     low, digits, high);
}

const char *st_winner_speed(st_writer *self, const st_baseline_row *baseline) {
    return word_speed(self, baseline->ratio, baseline->ratio_low, baseline->ratio_high);
}

const char *st_baseline_speed(st_writer *self, const st_baseline_row *baseline) {
    return word_speed(self, 1 / baseline->ratio, 1 / baseline->ratio_high, 1 / baseline->ratio_low);
}

const char *st_winner_extra_time(st_writer *self, const st_baseline_row *baseline) {
    return st_phrase(self, "%s more time (95%% interval %s to %s)",
                     st_format_percent(1 / baseline->ratio - 1).text,
                     st_format_percent(1 / baseline->ratio_high - 1).text,
                     st_format_percent(1 / baseline->ratio_low - 1).text);
}

const char *st_why_untimed(st_writer *self, const st_baseline_row *baseline) {
    const char *status = st_row_status_names[baseline->status];
    if (!*baseline->message)
        return status;
    return st_is_failure(baseline->status) ? st_phrase(self, "%s: %s", status, baseline->message)
                                           : baseline->message;
}
