/* The candidate's knobs, and the sentences on what is not carried over. */
#include "core/text/json.h"
#include "results/export/target.h"

#include <string.h>

static const struct {
    const char *knob, *off, *by_hand; /* `off` is JSON */
} knobs[] = {
    {"microbatches", "1", "accumulate the gradients of that many parts of the batch in your loop"},
    {"optimizer_in_backward", "false", "all gradients stay alive until the update"},
    {"precision", "\"fp32\"", "choose the precision in the framework itself"},
    {"pruning", "0.0", "the model stays whole"},
    {"distillation", "0.0", "the plan is a student's, with fewer blocks; the model stays whole"},
    {"compile", "false", "torch.compile exists only in PyTorch"},
    {"chunked_loss", "false", "the output layer and the loss are computed whole"},
    {"sharding", "\"none\"",
     "every rank keeps the whole model and its state, so the peak is higher"},
};

void st_export_fail(st_exporter *self) {
    json_decref(self->notes);
    self->notes = NULL;
}

void st_export_note(st_exporter *self, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    self->notes = st_json_append(self->notes, json_vsprintf(format, arguments));
    va_end(arguments);
}

static void leave_out(st_exporter *self, int row) {
    const json_t *value = json_object_get(self->candidate, knobs[row].knob);
    char text[32] = "";
    size_t length = json_dumpb(value, text, sizeof text - 1,
                               JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    if (value && length == 0)
        st_export_fail(self);
    bool off = length == 0 || strcmp(text, knobs[row].off) == 0 ||
               (json_is_number(value) && json_number_value(value) == 0);
    if (!off)
        st_export_note(self, "%s=%s: %s.", knobs[row].knob,
                       json_is_string(value) ? json_string_value(value) : text, knobs[row].by_hand);
}

void st_export_leave_out(st_exporter *self, const char *const *names) {
    for (; *names; names++)
        for (int row = 0; row < ST_COUNT(knobs); row++)
            if (strcmp(knobs[row].knob, *names) == 0)
                leave_out(self, row);
}

const char *st_export_choice(const st_exporter *self, const char *knob, const char *otherwise) {
    const char *value = json_string_value(json_object_get(self->candidate, knob));
    return value ? value : otherwise;
}

bool st_export_switch(const st_exporter *self, const char *knob) {
    return json_is_true(json_object_get(self->candidate, knob));
}

bool st_export_has_graphs(const json_t *plan) {
    return json_object_size(json_object_get(plan, "graphs")) > 0;
}

const char *st_export_join(st_exporter *self, const json_t *names) {
    size_t length = 1, index;
    const json_t *name;
    json_array_foreach (names, index, name)
        length += json_string_length(name) + 2;
    char *text = ST_NEW(&self->pool, char, (int64_t)length), *end = text;
    if (!text || !names) {
        st_export_fail(self);
        return "";
    }
    json_array_foreach (names, index, name) {
        if (json_is_string(name))
            end = stpcpy(stpcpy(end, index ? ", " : ""), json_string_value(name));
    }
    return text;
}
