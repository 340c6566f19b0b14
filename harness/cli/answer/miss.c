/* A budget without a winner: the cause, and the command that would remove it. */
#include "core/text/json.h"
#include "harness/cli/answer/again.h"
#include "harness/cli/answer/command.h"
#include "harness/cli/answer/sentences.h"

#include <inttypes.h>
#include <math.h>

static void add_step(st_writer *self, st_next_step step) {
    ST_WRITER_PUSH(self, &self->answer->next, step);
}

static void send_to_trials(st_writer *self) {
    st_texts command = st_begin_command(self, "show", 1);
    st_next_step step = {.purpose = "To see what became of each trial:"};
    st_add_part(self, &command, &self->path, 1);
    ST_WRITER_PUSH(self, &command, "--all");
    ST_WRITER_PUSH(self, &step.commands, command);
    add_step(self, step);
}

/* The fastest trial that is ok comes first. Since it did not win, it changes the model. */
static void say_all_lossy(st_writer *self) {
    const st_trial_row *fastest = self->answer->point.trials;
    ST_SAY(self, "No plan that may win was found: all that fit change the model.");
    ST_SAY(self, "The fastest is trial %" PRId64 "%s%s.", fastest->id,
           *fastest->message ? ": " : "", fastest->message);
    if (!isfinite(fastest->loss_increase)) {
        ST_SAY(self, "Its loss was not judged, which takes validation batches in the data.");
        send_to_trials(self);
        return;
    }
    add_step(self, st_step_to_search_again(
                       self, "To accept that loss", "--max-loss-increase",
                       st_phrase(self, "%.0f%%", fmax(1, ceil(100 * fastest->loss_increase)))));
}

static void say_failure(st_writer *self, const st_trial_row *failed) {
    ST_SAY(self, "Trial %" PRId64 " ended as %s%s%s.", failed->id,
           st_row_status_names[failed->status], *failed->message ? ": " : "", failed->message);
}

static void say_all_failed(st_writer *self, const st_trial_row *failed) {
    ST_SAY(self, "No plan was found: every trial that might have fitted failed.");
    say_failure(self, failed);
    if (failed->status == ST_STATUS_TIMEOUT &&
        st_json_number_at(self->settings, "trial_timeout_seconds") > 0)
        add_step(self, st_step_to_search_again(self, "To give the trials more time",
                                               "--trial-timeout", NULL));
    else
        send_to_trials(self);
}

/* An outside runner's plan may turn out too large only when it runs. */
static int64_t needed_bytes(const st_trial_row *trial) {
    return trial->planned_peak_bytes > trial->budget_bytes ? trial->planned_peak_bytes
                                                           : trial->measured_peak_bytes;
}

/* Of the trials that were too large; NULL if none was. */
static const st_trial_row *find_smallest(const st_curve_point *point) {
    const st_trial_row *smallest = NULL;
    for (const st_trial_row *trial = point->trials; trial < point->trials + point->count; trial++)
        if (trial->status == ST_STATUS_OVER_BUDGET && needed_bytes(trial) > trial->budget_bytes &&
            (!smallest || needed_bytes(trial) < needed_bytes(smallest)))
            smallest = trial;
    return smallest;
}

static void say_too_large(st_writer *self, const st_trial_row *smallest) {
    const st_curve_point *point = &self->answer->point;
    st_label budget = st_format_bytes(point->budget_bytes);
    if (point->outcome == ST_OUTCOME_IMPOSSIBLE)
        ST_SAY(self, "No plan can exist in %s with the knobs searched: none can go below %s.",
               budget.text, st_format_bytes(point->bounded->lower_bound_bytes).text);
    else
        ST_SAY(self, "No plan was found that fits in %s, but one may exist%s.", budget.text,
               point->sampled ? ": only a sample of the candidates was planned" : "");
    ST_SAY(self, "The smallest plan needs %s.", st_format_bytes_up(needed_bytes(smallest)).text);
    if (point->outcome == ST_OUTCOME_IMPOSSIBLE && st_ran_in_pytorch(self))
        ST_SAY(self, "Sharding over more ranks lowers that bound, and `steptune fit` predicts how "
                     "many it takes.");
    add_step(self, st_step_to_raise_budget(self, smallest, needed_bytes(smallest)));
}

void st_say_miss(st_writer *self) {
    const st_curve_point *point = &self->answer->point;
    const st_trial_row *failed = NULL;
    for (int32_t i = 0; i < point->count && !failed; i++)
        failed = st_is_failure(point->trials[i].status) ? &point->trials[i] : NULL;
    if (point->outcome == ST_OUTCOME_NOT_MEASURED) { /* the run's own next step is to resume */
        ST_SAY(self, "Not measured: %s.",
               self->results->complete
                   ? "the time limit came before a plan was timed for this budget"
                   : "this run is unfinished, and has timed no plan for this budget so far");
        ST_SAY(self, "Whether one fits is still open.");
        if (failed)
            say_failure(self, failed);
        return;
    }
    const st_trial_row *smallest = find_smallest(point);
    if (point->trials->status == ST_STATUS_OK) {
        say_all_lossy(self);
    } else if (failed) {
        say_all_failed(self, failed);
    } else if (smallest) {
        say_too_large(self, smallest);
    } else {
        ST_SAY(self, "No plan was found: no trial could be timed.");
        say_failure(self, point->trials);
        send_to_trials(self);
    }
}
