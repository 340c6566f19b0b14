/* The winner against its budget, and against plans that would have more. A prediction is always
 * called one. */
#include "harness/cli/answer/naming.h"
#include "harness/cli/answer/ratios.h"
#include "harness/cli/answer/sentences.h"

#include <inttypes.h>

/* An outside runner is held to what it planned and to what it measured. Our own, and any other with
 * an arena, is held to that alone, since what it measures includes the code of its libraries. */
static int64_t held_peak_bytes(const st_writer *self, const st_trial_row *best) {
    bool is_held = self->runner && best->measured_peak_bytes <= best->budget_bytes;
    return is_held && best->measured_peak_bytes > best->planned_peak_bytes
               ? best->measured_peak_bytes
               : best->planned_peak_bytes;
}

static void say_headroom(st_writer *self) {
    const st_trial_row *best = self->answer->point.best;
    int64_t peak = held_peak_bytes(self, best), spare = best->budget_bytes - peak;
    if (peak < 0 || spare < 0)
        return;
    double share = (double)spare / (double)best->budget_bytes;
    if (spare == 0)
        ST_SAY(self, "The winner needs %s, the whole budget, which leaves no headroom.",
               st_format_bytes(peak).text);
    else
        ST_SAY(self, "The winner needs %s, which leaves %s of headroom (%s of the budget).",
               st_format_bytes(peak).text, st_format_bytes(spare).text,
               share > 0.99 ? "over 99%" : st_format_percent(share).text);
}

/* ", at batch 32", if that is not the winner's. */
static const char *word_batch(st_writer *self, const st_baseline_row *baseline) {
    return baseline->batch > 0 && baseline->batch != self->answer->point.best->batch
               ? st_phrase(self, ", at batch %" PRId64, baseline->batch)
               : "";
}

/* ", which needs 400 MiB", if that is known. */
static const char *word_size(st_writer *self, const st_baseline_row *baseline) {
    if (st_size_of(baseline) < 0)
        return "";
    return st_phrase(self, "%s, which needs %s", word_batch(self, baseline),
                     st_format_bytes_up(st_size_of(baseline)).text);
}

static const char *word_untimed(st_writer *self, const st_baseline_row *baseline) {
    const char *why =
        st_phrase(self, "was not timed (%s)",
                  baseline->status == ST_STATUS_OVER_BUDGET ? "the device has no room for it"
                                                            : st_why_untimed(self, baseline));
    if (!(baseline->predicted_ratio > 0))
        return why;
    return st_phrase(self, "%s, but is predicted to be %.2f times as fast", why,
                     1 / baseline->predicted_ratio);
}

static void say_cost_of_budget(st_writer *self, const st_baseline_row *unbounded) {
    const char *size = word_size(self, unbounded);
    if (st_is_winner(unbounded))
        ST_SAY(self, "The budget costs nothing: with no budget, the plan would be the same.");
    else if (!st_was_timed(unbounded))
        ST_SAY(self, "What the budget costs was not measured: the step with no budget%s%s %s.",
               size, *size ? "," : "", word_untimed(self, unbounded));
    else if (st_is_faster(unbounded))
        ST_SAY(self, "The budget costs %s than the step with no budget%s.",
               st_winner_extra_time(self, unbounded), size);
    else
        ST_SAY(self, "The budget costs %s: the step with no budget%s%s is %s.",
               st_is_slower(unbounded) ? "nothing" : "no time that could be measured", size,
               *size ? "," : "", st_baseline_speed(self, unbounded));
}

/* "12.0 MiB more memory" */
static const char *word_step_up(st_writer *self, const st_baseline_row *larger) {
    int64_t more = st_size_of(larger) - larger->budget_bytes;
    return more > 0 ? st_phrase(self, "%s more memory", st_format_bytes_up(more).text)
                    : "more memory";
}

static void say_larger_plan(st_writer *self, const st_baseline_row *larger) {
    const char *name =
        st_phrase(self, "%s%s", st_name_baseline(self, larger), word_batch(self, larger));
    const char *more = word_step_up(self, larger);
    if (!st_was_timed(larger))
        ST_SAY(self, "With %s, the next plan (%s) would fit. It %s.", more, name,
               word_untimed(self, larger));
    else if (st_is_faster(larger))
        ST_SAY(self, "With %s, a step would be %s: %s.", more, st_baseline_speed(self, larger),
               name);
    else
        ST_SAY(self, "With %s, there is no %sgain: the next plan (%s) is %s.", more,
               st_is_slower(larger) ? "" : "proven ", name, st_baseline_speed(self, larger));
}

static void say_more_memory(st_writer *self, const st_baseline_row *unbounded) {
    const st_baseline_row *larger = st_baseline_of(self, ST_BASELINE_MORE_MEMORY);
    bool is_next = unbounded && (larger ? st_size_of(larger) == st_size_of(unbounded) &&
                                              larger->batch == unbounded->batch
                                        : st_was_timed(unbounded) && st_is_faster(unbounded));
    if (is_next && st_was_timed(unbounded) && !st_is_faster(unbounded))
        ST_SAY(self, "More memory is unlikely to help: that is also the next larger plan.");
    else if (is_next && st_size_of(unbounded) > unbounded->budget_bytes)
        ST_SAY(self, "That takes %s, and no smaller step up is known to help.",
               word_step_up(self, unbounded));
    else if (larger)
        say_larger_plan(self, larger);
    else if (unbounded && st_was_timed(unbounded) && !st_is_faster(unbounded) &&
             !self->results->cut_short)
        ST_SAY(self, "More memory %s: no larger plan promises to be faster.",
               st_is_winner(unbounded) ? "would buy nothing" : "is unlikely to help");
}

void st_say_memory(st_writer *self) {
    const st_baseline_row *unbounded = st_baseline_of(self, ST_BASELINE_NO_BUDGET);
    say_headroom(self);
    if (unbounded)
        say_cost_of_budget(self, unbounded);
    else if (self->results->cut_short && self->objective != ST_OBJECTIVE_MEMORY)
        ST_SAY(self, "What the budget costs was not measured.");
    say_more_memory(self, unbounded);
}
