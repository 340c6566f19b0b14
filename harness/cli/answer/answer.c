/* Puts an answer's sentences in order, and words those about the winner itself. */
#include "harness/cli/answer/answer.h"

#include "harness/cli/answer/again.h"
#include "harness/cli/answer/naming.h"
#include "harness/cli/answer/sentences.h"
#include "harness/cli/answer/usage.h"
#include "harness/cli/print/output.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { NAMED_TIES = 5, FEWEST_STEPS_FOR_INTERVAL = 6 };

/* The ends of a step's interval, over one another. */
static const double too_unsteady = 1.5;

static void say_verdict(st_writer *self) {
    const st_results *results = self->results;
    const char *virtue = self->objective == ST_OBJECTIVE_MEMORY ? "smallest" : "fastest";
    ST_SAY(self, "The %s plan that fits%s: %s (trial %" PRId64 ").", virtue,
           results->complete && !results->cut_short ? "" : " so far", self->answer->plan,
           self->answer->point.best->id);
    if (!results->complete)
        ST_SAY(self, "This run is unfinished: it is still going on, or was stopped.");
    else if (results->cut_short)
        ST_SAY(self, "The time limit cut the search short, so there may be a better plan.");
}

/* Results that count no visits have only the range of so few steps. An inherited trial has its
 * steps under the one that it repeats. */
static bool has_only_range(const st_writer *self, const st_trial_row *trial) {
    if (trial->visits >= 0)
        return false;
    int64_t samples = 0;
    for (int32_t i = 0; i < self->results->samples.count; i++)
        samples += self->results->samples.items[i].trial == st_original_of(trial);
    return samples / (trial->ranks > 1 ? trial->ranks : 1) < FEWEST_STEPS_FOR_INTERVAL;
}

static void say_time(st_writer *self) {
    const st_trial_row *best = self->answer->point.best;
    const char *text = st_phrase(self, "A step takes %s ms", st_format_ms(best->step_ms).text);
    if (best->step_ms_low < best->step_ms_high)
        text = st_phrase(
            self, "%s (%s %s to %s)", text, has_only_range(self, best) ? "range" : "95% interval",
            st_format_ms(best->step_ms_low).text, st_format_ms(best->step_ms_high).text);
    if (isfinite(best->tflops_per_second))
        text = st_phrase(self, "%s, at %s%s", text,
                         st_format_tflops_per_second(best->tflops_per_second).text,
                         best->ranks > 1 ? " a rank" : "");
    if (isfinite(best->share_of_peak))
        text = st_phrase(self, "%s (%.1f%% of the card's peak)", text, 100 * best->share_of_peak);
    ST_SAY(self, "%s.", text);
    if (best->finalist && best->visits >= 0 &&
        best->step_ms_high > too_unsteady * best->step_ms_low)
        ST_SAY(self,
               "The machine's speed changed so much that this time is rough, and close plans may "
               "be in the wrong order. For a sharper answer, tune again on an idle machine.");
    if (self->objective == ST_OBJECTIVE_THROUGHPUT)
        ST_SAY(self, "At batch %" PRId64 " that is %.*f samples a second.", best->batch,
               (best->samples_per_second < 10) + (best->samples_per_second < 100),
               best->samples_per_second);
}

static void say_ties(st_writer *self) {
    const st_curve_point *point = &self->answer->point;
    st_texts ids = {0};
    int ties = 0;
    for (int32_t i = 1; i < point->count; i++)
        if (point->trials[i].tied && ties++ < NAMED_TIES)
            ST_WRITER_PUSH(self, &ids, st_phrase(self, "%" PRId64, point->trials[i].id));
    if (ties > NAMED_TIES)
        ST_WRITER_PUSH(self, &ids, st_phrase(self, "%d more", ties - NAMED_TIES));
    if (ties > 0)
        ST_SAY(self, "Trial%s %s %s as fast as the winner, within noise.", st_plural(ties),
               st_enumerate(self, &ids), ties > 1 ? "are" : "is");
}

static void say_caveats(st_writer *self) {
    const st_trial_row *best = self->answer->point.best;
    if (isfinite(best->loss_increase) && best->loss_increase != 0)
        ST_SAY(self, "The winner changes the model: its validation loss is %s %s.",
               st_format_percent(fabs(best->loss_increase)).text,
               best->loss_increase > 0 ? "higher" : "lower");
    if (best->throttled)
        ST_SAY(self, "The device slowed its clock while the winner was timed. If it does not in "
                     "training, check its cooling and "
                     "power limit (nvidia-smi -q -d PERFORMANCE), and tune again.");
}

static void answer_budget(st_writer *self, const st_curve *curve, int32_t index) {
    const char *workload = curve->items[index].workload;
    if (!self->answer->point.best) {
        st_say_miss(self);
        return;
    }
    say_verdict(self);
    say_time(self);
    st_say_gain(self);
    st_say_memory(self);
    say_ties(self);
    say_caveats(self);
    bool has_siblings =
        (index > 0 && strcmp(curve->items[index - 1].workload, workload) == 0) ||
        (index + 1 < curve->count && strcmp(curve->items[index + 1].workload, workload) == 0);
    st_add_usage(self, curve->count == 1, has_siblings);
}

static void warn_of_slow_ranks(st_writer *self, st_texts *warnings) {
    for (int32_t i = 0; i < self->results->ranks.count; i++) {
        const st_rank_row *rank = &self->results->ranks.items[i];
        if (rank->slow)
            ST_WRITER_PUSH(
                self, warnings,
                st_phrase(self,
                          "rank %" PRId64 " on %s ran %.0f%% slower than the median rank. The "
                          "answer allows for that, but a "
                          "data-parallel step would wait for this rank: look for other work on "
                          "that host, and check its binding with `steptune doctor`",
                          rank->rank, rank->host, 100 * (rank->slowdown - 1)));
    }
}

st_status st_answer_run(st_pool *pool, const st_results *results, const char *path,
                        st_run_answer *answer, st_error *error) {
    st_curve curve;
    if (!st_curve_make(pool, results, &curve))
        return ST_OUT_OF_MEMORY(error);
    st_writer self = st_writer_begin(pool, results, path);
    *answer = (st_run_answer){.runner = self.runner};
    for (int32_t i = 0; i < curve.count; i++) {
        st_answer_of_budget each = {.point = curve.items[i]};
        self.answer = &each;
        if (each.point.best)
            each.plan = st_name_winner(
                &self, i > 0 && !self.out_of_memory ? &answer->answers.items[i - 1] : NULL);
        answer_budget(&self, &curve, i);
        ST_WRITER_PUSH(&self, &answer->answers, each);
    }
    self.answer = NULL;
    if (!results->complete || results->cut_short)
        ST_WRITER_PUSH(&self, &answer->next, st_step_to_resume(&self));
    warn_of_slow_ranks(&self, &answer->warnings);
    return st_writer_end(&self, error);
}

st_status st_suggest_budget(st_pool *pool, const st_results *results, int64_t needed_bytes,
                            st_next_step *step, st_error *error) {
    st_writer self = st_writer_begin(pool, results, NULL);
    *step = st_step_to_raise_budget(&self, NULL, needed_bytes);
    return st_writer_end(&self, error);
}
