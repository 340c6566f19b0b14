/* Phrases in a pool. */
#include "harness/cli/answer/writer.h"

#include "core/text/json_io.h"
#include "core/text/names.h"
#include "core/text/utf8.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

st_writer st_writer_begin(st_pool *pool, const st_results *results, const char *path) {
    st_writer self = {.pool = pool, .results = results, .path = path};
    self.out_of_memory = !st_json_parse(results->run.settings, &self.settings);
    const char *runner = json_string_value(json_object_get(self.settings, "runner"));
    self.runner = runner ? st_phrase(&self, "%s", runner) : NULL;
    int objective = st_names_find(ST_NAMES(st_objective_names, ST_OBJECTIVE_COUNT),
                                  results->run.objective ? results->run.objective : "");
    self.objective = objective < 0 ? ST_OBJECTIVE_TIME : (st_objective)objective;
    return self;
}

st_status st_writer_end(st_writer *self, st_error *error) {
    json_decref(self->settings);
    return self->out_of_memory ? ST_OUT_OF_MEMORY(error) : ST_OK;
}

bool st_ran_in_pytorch(const st_writer *self) {
    return self->runner && strcmp(self->runner, "pytorch") == 0;
}

const char *st_kept(st_writer *self, const char *text) {
    self->out_of_memory |= !text;
    return text ? text : "";
}

const char *st_phrase(st_writer *self, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : ST_NEW(self->pool, char, (int64_t)length + 1);
    if (!text)
        return st_kept(self, NULL);
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    for (char *at = text; (at = strpbrk(at, "\t\n\r"));)
        *at = ' ';
    return st_text_tame(text);
}

const char *st_enumerate(st_writer *self, const st_texts *items) {
    const char *text = "";
    for (int32_t i = 0; i < items->count; i++) {
        const char *joint = i + 1 < items->count ? ", " : " and ";
        text = st_phrase(self, "%s%s%s", text, i > 0 ? joint : "", items->items[i]);
    }
    return text;
}

st_label st_format_percent(double share) {
    st_label label;
    snprintf(label.text, sizeof label.text, "%.*f%%", fabs(share) < 0.0995, 100 * share);
    return label;
}

const st_baseline_row *st_baseline_of(const st_writer *self, st_baseline_kind kind) {
    const st_curve_point *point = &self->answer->point;
    for (int32_t i = 0; i < self->results->baselines.count; i++) {
        const st_baseline_row *row = &self->results->baselines.items[i];
        if (row->budget_bytes == point->budget_bytes &&
            strcmp(row->workload, point->workload) == 0 &&
            strcmp(row->kind, st_baseline_names[kind]) == 0)
            return row;
    }
    return NULL;
}
