/* The stored command is taken apart and quoted anew, so whatever a file holds stays an argument. */
#include "harness/cli/answer/again.h"

#include "core/text/names.h"
#include "core/text/utf8.h"
#include "harness/settings/table.h"

#include <inttypes.h>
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

static void add_part(st_writer *self, st_texts *command, const char *const *words, int count) {
    ST_WRITER_PUSH(self, command, st_kept(self, st_text_quote(self->pool, words, count)));
}

/* The run's command without the options that `dropped` names, and with the parts of `added`. It is
 * empty if the results do not have it. */
static st_texts change_command(st_writer *self, st_names dropped, const st_texts *added) {
    st_texts words = {0}, command = {0};
    if (!st_may_hold_secrets(self->settings) && self->results->run.command)
        self->out_of_memory |= !st_text_unquote(self->pool, self->results->run.command, &words);
    if (words.count < 2 || strcmp(words.items[1], "tune") != 0)
        return command;
    int64_t ranks = count_ranks(self);
    ST_WRITER_PUSH(self, &command,
                   ranks > 1 ? st_phrase(self, "mpirun -np %" PRId64 " steptune tune", ranks)
                             : "steptune tune");
    int32_t next = 2;
    while (next < words.count && strcmp(words.items[next], "--") != 0) {
        bool has_value = false;
        const st_setting *option = find_option(self, words.items[next], &has_value);
        int count = option && option->value && !has_value && next + 1 < words.count ? 2 : 1;
        if (!option || st_names_find(dropped, option->name) < 0)
            add_part(self, &command, words.items + next, count);
        next += count;
    }
    for (int32_t i = 0; i < added->count; i++)
        ST_WRITER_PUSH(self, &command, added->items[i]);
    if (next < words.count) /* "--" and the operand */
        add_part(self, &command, words.items + next, words.count - next);
    return command;
}

/* `change` says in words what the command does, for when there is none to show. */
static st_next_step make_step(st_writer *self, const char *purpose, st_texts command,
                              const char *change) {
    if (command.count == 0)
        return (st_next_step){
            .purpose = st_phrase(self, "%s, give the same tune command %s.", purpose, change)};
    bool has_gaps = strstr(self->results->run.command, "***") != NULL;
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
    st_texts added = {0};
    add_part(self, &added, (const char *const[]){"-o", name_output(self, ""), "--resume"}, 3);
    return make_step(self,
                     self->results->complete ? "To go on with the search"
                                             : "If it was stopped, to go on with the search",
                     change_command(self, ST_NAMES(dropped, ST_COUNT(dropped)), &added),
                     "with --resume");
}

st_next_step st_step_to_search_again(st_writer *self, const char *purpose, const char *option,
                                     const char *value) {
    const char *const dropped[] = {option, "--output", "--force", "--resume"};
    st_texts added = {0};
    if (value)
        add_part(self, &added, (const char *const[]){option, value}, 2);
    if (self->path)
        add_part(self, &added, (const char *const[]){"-o", name_output(self, "-2")}, 2);
    return make_step(
        self, purpose,
        change_command(self, ST_NAMES(dropped, self->path ? ST_COUNT(dropped) : 1), &added),
        value ? st_phrase(self, "with %s %s", option, value)
              : st_phrase(self, "without %s", option));
}

st_next_step st_step_to_raise_budget(st_writer *self, int64_t needed_bytes) {
    st_label size = st_format_bytes_up(needed_bytes);
    int digits = (int)strcspn(size.text, " ");
    const char *typed = st_phrase(self, "%.*s%s", digits, size.text,
                                  size.text + digits + (size.text[digits] == ' '));
    return st_step_to_search_again(self, st_phrase(self, "To search within %s", size.text),
                                   "--budget", typed);
}
