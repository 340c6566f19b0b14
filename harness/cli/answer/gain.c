/* The gain over the best of the plans that people would make by hand. Only what was timed beside
 * the winner counts. */
#include "core/text/json.h"
#include "harness/cli/answer/command.h"
#include "harness/cli/answer/naming.h"
#include "harness/cli/answer/ratios.h"
#include "harness/cli/answer/sentences.h"

#include <string.h>

/* What someone would do, as a noun. */
static const char *name_method(st_writer *self, const st_baseline_row *baseline) {
    st_candidate candidate;
    if (strcmp(baseline->kind, st_baseline_names[ST_BASELINE_PLAIN]) == 0)
        return "the plain step";
    if (strcmp(baseline->kind, st_baseline_names[ST_BASELINE_EVERY_BLOCK]) == 0)
        return "checkpointing every block";
    if (strcmp(baseline->kind, st_baseline_names[ST_BASELINE_SHARDED]) == 0)
        return "sharding everything (zero3)";
    if (!st_read_candidate(self, baseline->candidate, &candidate))
        return "using microbatches";
    bool checkpoints = candidate.values[ST_KNOB_CHECKPOINT] != ST_CHECKPOINT_NONE;
    return st_phrase(self, "using %.0f microbatches%s", candidate.values[ST_KNOB_MICROBATCHES],
                     checkpoints ? " with every block checkpointed" : "");
}

static const char *name_by_hand(st_writer *self, const st_baseline_row *baseline) {
    const char *method = name_method(self, baseline);
    st_candidate candidate;
    if (strcmp(baseline->kind, st_baseline_names[ST_BASELINE_SHARDED]) != 0 &&
        st_read_candidate(self, baseline->candidate, &candidate) &&
        candidate.values[ST_KNOB_SHARDING] != ST_SHARDING_NONE)
        method =
            st_phrase(self, "%s under %s", method,
                      st_knob_format(ST_KNOB_SHARDING, candidate.values[ST_KNOB_SHARDING]).text);
    return baseline->batch > 0 && self->objective == ST_OBJECTIVE_THROUGHPUT
               ? st_phrase(self, "%s at batch %lld", method, (long long)baseline->batch)
               : method;
}

/* The options that would bring it into the search, as in "--set checkpoint=none,block". */
static const char *word_listing(st_writer *self, const st_baseline_row *baseline) {
    const json_t *workload = st_settings_of_workload(self->settings, self->answer->point.best);
    st_candidate candidate;
    if (!st_read_candidate(self, baseline->candidate, &candidate))
        return "";
    const char *options = "";
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++) {
        const char *name = st_knob_name(knob);
        const json_t *searched = json_object_get(json_object_get(workload, "knobs"), name);
        st_label value = st_knob_format(knob, candidate.values[knob]);
        bool is_fixed = knob == ST_KNOB_MICROBATCHES ||
                        st_json_lists(json_object_get(workload, "listed"), name);
        if (is_fixed && json_array_size(searched) > 0 && !st_json_lists(searched, value.text))
            options = st_phrase(self, "%s --set %s,%s", options,
                                st_word_listing(self, name, searched), value.text);
    }
    return options + (*options == ' ');
}

static void say_kept_out(st_writer *self, const st_baseline_row *baseline) {
    const char *options = word_listing(self, baseline);
    if (*options)
        ST_SAY(self, "The search left that plan out; with %s it could win.", options);
    else
        ST_SAY(self, "The search left that plan out; list its knobs with --set, and it could win.");
}

static void say_time_gained(st_writer *self, const st_baseline_row *best) {
    const char *name = name_by_hand(self, best);
    if (st_is_winner(best))
        ST_SAY(self, "There is no gain over the best plan by hand: it is the same as %s.", name);
    else if (st_is_slower(best))
        ST_SAY(self, "It is %s as the best plan by hand, which is %s.", st_winner_speed(self, best),
               name);
    else if (st_is_faster(best))
        ST_SAY(self, "There is no gain over the best plan by hand: %s is %s.", name,
               st_baseline_speed(self, best));
    else
        ST_SAY(self,
               "There is no proven gain over the best plan by hand, which is %s: this one is %s.",
               name, st_winner_speed(self, best));
    if (best->trial < 0 && best->ratio < 1)
        say_kept_out(self, best);
}

static void say_memory_gained(st_writer *self, const st_baseline_row *best) {
    int64_t ours = self->answer->point.best->planned_peak_bytes, theirs = best->planned_peak_bytes;
    const char *name = name_by_hand(self, best);
    const char *time = st_was_timed(best) && !st_is_winner(best)
                           ? st_phrase(self, " This plan is %s.", st_winner_speed(self, best))
                           : "";
    if (st_is_winner(best))
        ST_SAY(self, "There is no gain over the smallest plan by hand: it is the same as %s.",
               name);
    else if (ours < theirs)
        ST_SAY(self,
               "It needs %s less memory than the smallest plan by hand, which is %s, in %s.%s",
               st_format_percent(1 - (double)ours / (double)theirs).text, name,
               st_format_bytes(theirs).text, time);
    else
        ST_SAY(self, "There is no gain over the smallest plan by hand: %s needs %s.%s", name,
               st_format_bytes(theirs).text, time);
    if (best->trial < 0 && theirs < ours)
        say_kept_out(self, best);
}

/* NULL if none can be compared. A size is known without a timing. */
static const st_baseline_row *find_best_by_hand(const st_writer *self) {
    const st_baseline_row *best = NULL;
    for (int kind = 0; kind < ST_BASELINES_BY_HAND; kind++) {
        const st_baseline_row *row = st_baseline_of(self, (st_baseline_kind)kind);
        if (!row)
            continue;
        bool is_better = self->objective == ST_OBJECTIVE_MEMORY
                             ? row->planned_peak_bytes > 0 && !st_is_failure(row->status) &&
                                   (!best || row->planned_peak_bytes < best->planned_peak_bytes)
                             : st_was_timed(row) && (!best || row->ratio < best->ratio);
        best = is_better ? row : best;
    }
    return best;
}

void st_say_gain(st_writer *self) {
    const st_baseline_row *best = find_best_by_hand(self);
    st_texts too_large = {0}, untimed = {0};
    bool may_fit = false; /* one of the untimed, unlike one that the runner declined */
    for (int kind = 0; kind < ST_BASELINES_BY_HAND; kind++) {
        const st_baseline_row *row = st_baseline_of(self, (st_baseline_kind)kind);
        if (!row || row == best || st_was_timed(row))
            continue;
        const char *name = name_by_hand(self, row);
        may_fit |= st_is_failure(row->status) || strcmp(row->message, ST_TIME_LIMIT_MESSAGE) == 0;
        if (row->status != ST_STATUS_OVER_BUDGET)
            ST_WRITER_PUSH(self, &untimed,
                           st_phrase(self, "%s (%s)", name, st_why_untimed(self, row)));
        else if (st_size_of(row) > row->budget_bytes)
            ST_WRITER_PUSH(
                self, &too_large,
                st_phrase(self, "%s needs %s", name, st_format_bytes_up(st_size_of(row)).text));
        else
            ST_WRITER_PUSH(
                self, &too_large,
                st_phrase(self, "%s is too large (%s)", name, st_why_untimed(self, row)));
    }
    if (best)
        (self->objective == ST_OBJECTIVE_MEMORY ? say_memory_gained : say_time_gained)(self, best);
    else if (too_large.count > 0)
        ST_SAY(self, "No plan by hand %s: %s.", may_fit ? "was timed, so no gain is known" : "fits",
               st_enumerate(self, &too_large));
    else
        ST_SAY(self, "No plan by hand was timed beside it, so no gain is known.");
    if (best && !st_is_winner(best) && self->answer->point.best->visits == 1)
        ST_SAY(self, "The plans were timed once each, and not in turns, so a busy machine may have "
                     "made the difference.");
    if (untimed.count > 0)
        ST_SAY(self, "Not compared: %s.", st_enumerate(self, &untimed));
}
