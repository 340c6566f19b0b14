/* The stored command is taken apart and quoted anew, so whatever a file holds stays an argument. */
#include "harness/cli/answer/again.h"

#include "core/text/json.h"
#include "core/text/names.h"
#include "core/text/utf8.h"
#include "harness/cli/answer/command.h"
#include "harness/settings/table.h"

#include <stdlib.h>
#include <string.h>

bool st_may_hold_secrets(const json_t *settings) {
    const char *command = json_string_value(json_object_get(settings, "runner_command"));
    return command && strpbrk(command, " \t\n") && !json_object_get(settings, "runner_digest");
}

/* NULL unless the word is an option of `tune`. `has_value` tells whether it includes its value. */
static const st_setting *find_option(st_writer *self, const char *word, bool *has_value) {
    if (word[0] != '-' || !word[1])
        return NULL;
    size_t length = word[1] == '-' ? strcspn(word, "=") : 2;
    const char *name = st_kept(self, st_pool_text(self->pool, word, length));
    *has_value = word[length] != '\0';
    ST_EACH_SETTING (row) {
        if ((row->commands & ST_FOR_TUNE) &&
            (word[1] == '-' ? st_names_equal(row->name, name) : word[1] == row->letter))
            return row;
    }
    return NULL;
}

/* Of the last attempt. */
static int64_t count_ranks(const st_writer *self) {
    const st_results *results = self->results;
    return results->ranks.count > 0 ? results->ranks.items[results->ranks.count - 1].rank + 1 : 1;
}

/* `steptune.tune` puts that option first. Its command is of no use afterwards, since the script
 * that it names is gone. */
static bool came_from_python(const st_writer *self) {
    return self->results->run.command && strstr(self->results->run.command, " tune --from-python ");
}

/* An option as a keyword argument: "--trial-timeout" and "9s" give trial_timeout="9s". */
static const char *word_keyword(st_writer *self, const char *option, const char *value) {
    json_t *text = value ? st_json_text(value) : NULL;
    char *literal = json_dumps(text, JSON_ENCODE_ANY);
    self->out_of_memory |= value && !literal;
    char *keyword =
        st_pool_format(self->pool, "%s=%s", option + strlen("--"), literal ? literal : "None");
    free(literal);
    json_decref(text);
    for (char *at = keyword; at && *at != '='; at++)
        if (*at == '-')
            *at = '_';
    return st_kept(self, keyword);
}

static st_next_step make_call(st_writer *self, const char *purpose, const char *keywords) {
    return (st_next_step){
        .purpose = st_phrase(self, "%s, call steptune.tune again with %s.", purpose, keywords)};
}

/* The run's command without the options that `dropped` names, and with the parts of `added`. It is
 * empty if the results do not have it. */
static st_texts change_command(st_writer *self, st_names dropped, const st_texts *added) {
    st_texts words = {0}, command = {0};
    if (!st_may_hold_secrets(self->settings) && self->results->run.command)
        self->out_of_memory |= !st_text_unquote(self->pool, self->results->run.command, &words);
    if (words.count < 2 || strcmp(words.items[1], "tune") != 0)
        return command;
    command = st_begin_command(self, "tune", count_ranks(self));
    int32_t next = 2;
    while (next < words.count && strcmp(words.items[next], "--") != 0) {
        bool has_value = false;
        const st_setting *option = find_option(self, words.items[next], &has_value);
        int count = option && option->value && !has_value && next + 1 < words.count ? 2 : 1;
        if (!option || st_names_find(dropped, option->name) < 0)
            st_add_part(self, &command, words.items + next, count);
        next += count;
    }
    for (int32_t i = 0; i < added->count; i++)
        ST_WRITER_PUSH(self, &command, added->items[i]);
    if (next < words.count) /* "--" and the operand */
        st_add_part(self, &command, words.items + next, words.count - next);
    return command;
}

/* `change` says in words what the command does, for when there is none to show. */
static st_next_step make_step(st_writer *self, const char *purpose, st_texts command,
                              const char *change) {
    if (command.count == 0)
        return (st_next_step){
            .purpose = st_phrase(self, "%s, give the same tune command %s.", purpose, change)};
    bool has_gaps = false; /* where a secret was */
    for (int32_t i = 0; i < command.count; i++)
        has_gaps |= strstr(command.items[i], "***") != NULL;
    st_next_step step = {
        .purpose = st_phrase(self, "%s%s:", purpose, has_gaps ? " (fill in each ***)" : "")};
    ST_WRITER_PUSH(self, &step.commands, command);
    return step;
}

static size_t length_without(const char *text, size_t length, const char *ending) {
    size_t count = strlen(ending);
    return length > count && strncmp(text + length - count, ending, count) == 0 ? length - count
                                                                                : length;
}

/* The results file's name, with `mark` in front of its ".h5". The path may be the journal's. */
static const char *name_output(st_writer *self, const char *mark) {
    const char *path = self->path;
    size_t length = length_without(path, strlen(path), ".journal"),
           stem = length_without(path, length, ".h5");
    return st_kept(self, st_pool_format(self->pool, "%.*s%s%.*s", (int)stem, path, mark,
                                        (int)(length - stem), path + stem));
}

st_next_step st_step_to_resume(st_writer *self) {
    static const char *const dropped[] = {"--output", "--force", "--resume", "--time-limit"};
    const char *purpose = self->results->complete ? "To go on with the search"
                                                  : "If it was stopped, to go on with the search";
    if (came_from_python(self))
        return make_call(self, purpose,
                         st_phrase(self, "%s, resume=True and no time_limit",
                                   word_keyword(self, "--output", name_output(self, ""))));
    st_texts added = {0};
    st_add_part(self, &added, (const char *const[]){"-o", name_output(self, ""), "--resume"}, 3);
    return make_step(self, purpose,
                     change_command(self, ST_NAMES(dropped, ST_COUNT(dropped)), &added),
                     "with --resume");
}

st_next_step st_step_to_search_again(st_writer *self, const char *purpose, const char *option,
                                     const char *value) {
    if (came_from_python(self))
        return make_call(self, purpose, word_keyword(self, option, value));
    const char *const dropped[] = {option, "--output", "--force", "--resume"};
    st_texts added = {0};
    if (value)
        st_add_option(self, &added, option, value);
    if (self->path)
        st_add_option(self, &added, "-o", name_output(self, "-2"));
    return make_step(
        self, purpose,
        change_command(self, ST_NAMES(dropped, self->path ? ST_COUNT(dropped) : 1), &added),
        value ? st_phrase(self, "with %s %s", option, value)
              : st_phrase(self, "without %s", option));
}

/* A suite's own command would give the budget to all of its workloads. */
static st_texts tune_one_workload(st_writer *self, const st_trial_row *trial, const char *budget) {
    const json_t *workload = st_settings_of_workload(self->settings, trial);
    st_texts command = st_begin_command(self, "tune", count_ranks(self));
    st_add_workload(self, &command, trial);
    const char *knob;
    json_t *values;
    json_object_foreach (json_object_get(workload, "knobs"), knob, values)
        if (st_json_lists(json_object_get(workload, "listed"), knob))
            st_add_option(self, &command, "--set", st_word_listing(self, knob, values));
    if (self->objective != ST_OBJECTIVE_TIME)
        st_add_option(self, &command, "--objective", st_objective_names[self->objective]);
    if (trial->ranks > 1)
        st_add_option(self, &command, "--ranks-per-trial",
                      st_phrase(self, "%lld", (long long)trial->ranks));
    st_add_option(self, &command, "--budget", budget);
    st_add_option(self, &command, "-o", name_output(self, "-2"));
    return command;
}

static bool has_other_workloads(const st_writer *self, const st_trial_row *trial) {
    const json_t *workloads = json_object_get(self->settings, "workloads");
    for (size_t i = 0; i < json_array_size(workloads); i++)
        if (strcmp(st_json_text_at(json_array_get(workloads, i), "name"), trial->workload) != 0)
            return true;
    return false;
}

st_next_step st_step_to_raise_budget(st_writer *self, const st_trial_row *trial,
                                     int64_t needed_bytes) {
    const char *typed = st_word_budget(self, needed_bytes);
    const char *purpose =
        st_phrase(self, "To search within %s", st_format_bytes_up(needed_bytes).text);
    if (trial && has_other_workloads(self, trial))
        return make_step(self, purpose, tune_one_workload(self, trial, typed), "");
    return st_step_to_search_again(self, purpose, "--budget", typed);
}
