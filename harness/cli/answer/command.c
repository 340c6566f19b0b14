/* Quotes words, and takes a workload's from the run's settings. */
#include "harness/cli/answer/command.h"

#include "core/text/utf8.h"

#include <inttypes.h>
#include <string.h>

st_texts st_begin_command(st_writer *self, const char *name, int64_t ranks) {
    const char *launcher = ranks > 1 ? st_phrase(self, "mpirun -np %" PRId64 " ", ranks) : "";
    st_texts command = {0};
    ST_WRITER_PUSH(self, &command, st_phrase(self, "%ssteptune %s", launcher, name));
    return command;
}

void st_add_part(st_writer *self, st_texts *command, const char *const *words, int count) {
    ST_WRITER_PUSH(self, command, st_kept(self, st_text_quote(self->pool, words, count)));
}

void st_add_option(st_writer *self, st_texts *command, const char *option, const char *value) {
    st_add_part(self, command, (const char *const[]){option, value}, 2);
}

void st_add_workload(st_writer *self, st_texts *command, const st_trial_row *trial) {
    const json_t *parts =
        json_object_get(st_settings_of_workload(self->settings, trial), "arguments");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const char *part = json_string_value(json_array_get(parts, i));
        st_texts words = {0};
        self->out_of_memory |= part && !st_text_unquote(self->pool, part, &words);
        st_add_part(self, command, words.items, words.count);
    }
}

const char *st_word_budget(st_writer *self, int64_t bytes) {
    st_label size = st_format_bytes_up(bytes);
    int digits = (int)strcspn(size.text, " ");
    return st_phrase(self, "%.*s%s", digits, size.text,
                     size.text + digits + (size.text[digits] == ' '));
}

const char *st_word_listing(st_writer *self, const char *knob, const json_t *values) {
    const char *text = knob;
    for (size_t i = 0; i < json_array_size(values); i++) {
        const char *value = json_string_value(json_array_get(values, i));
        text = st_phrase(self, "%s%c%s", text, i == 0 ? '=' : ',', value ? value : "");
    }
    return text;
}
