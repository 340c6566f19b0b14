/* Words the advice from the chosen row, and the command from what the user typed. */
#include "harness/cli/answer/fit.h"

#include "core/text/json.h"
#include "harness/cli/answer/command.h"
#include "harness/settings/sending.h"
#include "harness/settings/values.h"

#include <inttypes.h>
#include <math.h>

st_description st_describe_fit_row(const json_t *row) {
    st_plan_outline outline = {st_candidate_default(), .recomputed_flops = NAN};
    st_candidate_from_json(json_object_get(row, "candidate"), &outline.candidate, &(st_error){0});
    st_description description = st_describe_outline(&outline);
    if (*st_json_text_at(row, "description"))
        snprintf(description.text, sizeof description.text, "%s",
                 st_json_text_at(row, "description"));
    return description;
}

static const char *word_ranks(st_writer *self, const json_t *row) {
    int64_t ranks = st_json_integer_at(row, "ranks");
    return ranks == 1 ? "one rank" : st_phrase(self, "%" PRId64 " ranks", ranks);
}

static const char *word_fit(st_writer *self, const st_prediction *prediction) {
    const json_t *row = prediction->choice;
    return st_phrase(self,
                     "Use %s, where this plan is predicted to take %s of the %s, and to fit up to "
                     "a batch of %" PRId64 " a rank: %s.",
                     word_ranks(self, row),
                     st_format_bytes(st_json_integer_at(row, "planned_peak_bytes")).text,
                     st_format_bytes(prediction->budget_bytes).text,
                     st_json_integer_at(row, "largest_batch"), st_describe_fit_row(row).text);
}

static const char *word_miss(st_writer *self, const st_prediction *prediction) {
    const json_t *row = prediction->choice;
    int64_t batch = st_json_integer_at(row, "largest_batch");
    const char *change = batch > 0 ? st_phrase(self, "cut the batch to %" PRId64 " a rank", batch)
                         : prediction->settings->hf && !prediction->settings->lora
                             ? "train adapters with --lora, shorten seq"
                             : "make the samples smaller";
    return st_phrase(self,
                     "Nothing is predicted to fit in %s: the nearest plan needs %s on %s (%s), so "
                     "%s, take more ranks or raise the budget.",
                     st_format_bytes(prediction->budget_bytes).text,
                     st_format_bytes_up(st_json_integer_at(row, "planned_peak_bytes")).text,
                     word_ranks(self, row), st_describe_fit_row(row).text, change);
}

static void add_model(st_writer *self, st_texts *command, const st_settings *given) {
    st_settings settings = *given;
    settings.device = given->predicted_device;
    settings.python = st_settings_given(given, "--python") ? given->python : NULL;
    json_t *options = st_settings_to_options(&settings, ST_SHAPES | ST_REPEATED);
    self->out_of_memory |= !options;
    for (size_t i = 0; i < json_array_size(options); i++)
        ST_WRITER_PUSH(
            self, command,
            st_kept(self, st_pool_format(self->pool, "%s",
                                         json_string_value(json_array_get(options, i)))));
    json_decref(options);
}

/* `tune` would refuse to shard on one rank. */
static void add_knobs(st_writer *self, st_texts *command, st_space listed, int64_t ranks) {
    if (ranks == 1)
        listed.counts[ST_KNOB_SHARDING] = listed.counts[ST_KNOB_SHARD_RANKS] = 0;
    json_t *knobs = st_space_to_json(&listed), *values;
    const char *knob;
    self->out_of_memory |= !knobs;
    json_object_foreach (knobs, knob, values)
        st_add_option(self, command, "--set", st_word_listing(self, knob, values));
    json_decref(knobs);
}

static st_texts word_command(st_writer *self, const st_prediction *prediction, const char *budget) {
    int64_t ranks = st_json_integer_at(prediction->choice, "ranks");
    st_texts command = st_begin_command(self, "tune", ranks);
    add_model(self, &command, prediction->settings);
    add_knobs(self, &command, prediction->settings->listed, ranks);
    if (ranks > 1)
        st_add_option(self, &command, "--ranks-per-trial", st_phrase(self, "%" PRId64, ranks));
    st_add_option(self, &command, "--budget", budget);
    st_add_option(self, &command, "-o", "run.h5");
    return command;
}

st_status st_advise_on_fit(st_pool *pool, const st_prediction *prediction, st_fit_advice *advice,
                           st_error *error) {
    st_writer writer = {.pool = pool}, *self = &writer;
    bool fits = st_json_flag_at(prediction->choice, "fits");
    int64_t peak_bytes = st_json_integer_at(prediction->choice, "planned_peak_bytes");
    /* The budget of `tune` is held against the allocator, which leaves out a GPU's context. */
    int64_t context_bytes =
        st_json_integer_at(json_object_get(prediction->choice, "peak_bytes_by_kind"), "context");
    const char *budget =
        fits && context_bytes == 0
            ? st_settings_given(prediction->settings, "--budget")->value
            : st_word_budget(self, (fits ? prediction->budget_bytes : peak_bytes) - context_bytes);
    st_texts command = word_command(self, prediction, budget);
    *advice = (st_fit_advice){
        .sentence = fits ? word_fit(self, prediction) : word_miss(self, prediction),
        .step.purpose =
            fits ? "To measure it:"
                 : st_phrase(self, "To measure it within %s:", st_format_bytes_up(peak_bytes).text),
        .command = ""};
    ST_WRITER_PUSH(self, &advice->step.commands, command);
    for (int32_t i = 0; i < command.count; i++)
        advice->command = st_kept(
            self, st_pool_format(pool, "%s%s%s", advice->command, i ? " " : "", command.items[i]));
    return st_writer_end(self, error);
}
