/* Reads and words a baseline's ratio, which is its time for a sample over the winner's. */
#pragma once

#include "harness/cli/answer/writer.h"

static inline bool st_was_timed(const st_baseline_row *baseline) {
    return baseline->status == ST_STATUS_OK && baseline->ratio > 0;
}

/* Whether it has the winner's very program. */
static inline bool st_is_winner(const st_baseline_row *baseline) {
    return baseline->ratio == 1 && baseline->ratio_low == 1 && baseline->ratio_high == 1;
}

/* Beyond doubt. If neither holds, the two cannot be told apart. */
static inline bool st_is_slower(const st_baseline_row *baseline) {
    return baseline->ratio_low > 1;
}
static inline bool st_is_faster(const st_baseline_row *baseline) {
    return baseline->ratio_high < 1;
}

/* "1.18 times as fast (95% interval 1.15 to 1.21)": the winner against the baseline, and the
 * baseline against the winner. */
const char *st_winner_speed(st_writer *self, const st_baseline_row *baseline);
const char *st_baseline_speed(st_writer *self, const st_baseline_row *baseline);

/* "12% more time (95% interval 9.0% to 15%)": what the winner takes beyond the baseline. */
const char *st_winner_extra_time(st_writer *self, const st_baseline_row *baseline);

/* Why it has no ratio, as in "crashed: the runner died". */
const char *st_why_untimed(st_writer *self, const st_baseline_row *baseline);

/* The budget that it needs; -1 if that is not known. */
static inline int64_t st_size_of(const st_baseline_row *baseline) {
    return baseline->measured_peak_bytes > baseline->planned_peak_bytes
               ? baseline->measured_peak_bytes
               : baseline->planned_peak_bytes;
}
