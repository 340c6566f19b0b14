/* Writes the events. */
#include "harness/cli/events.h"

#include "core/base/clock.h"
#include "core/text/json.h"
#include "core/text/utf8.h"

#include <stdlib.h>
#include <string.h>

/* Progress is written even when nothing has changed. So if the reader dies, a broken pipe soon ends
 * the job. */
#define INTERVAL_SECONDS 0.25

void st_print_event(const char *kind, json_t *value) {
    json_t *event = json_pack("{so}", kind, value);
    char *line = json_dumps(event, JSON_COMPACT);
    if (line)
        puts(line);
    fflush(stdout);
    free(line);
    json_decref(event);
}

static void print_text(const char *kind, const char *text) {
    char *copy = text && *text ? strdup(text) : NULL;
    if (copy)
        st_print_event(kind, st_json_text(st_text_tame_lines(copy)));
    free(copy);
}

static void warn(st_display *display, const char *text) {
    (void)display;
    print_text("warning", text);
}

static void note(st_display *display, const char *lines) {
    (void)display;
    print_text("note", lines);
}

static void update(st_display *display, const st_tuner *tuner) {
    st_events *events = (st_events *)display;
    const char *activity = tuner ? st_tuner_activity(tuner) : NULL;
    double now = st_clock_seconds();
    if (!activity ||
        (activity == events->activity && now - events->shown_seconds < INTERVAL_SECONDS))
        return;
    st_tuner_progress state = st_tuner_get_progress(tuner, now);
    st_print_event("progress",
                   json_pack("{ss si si so}", "activity", activity, "done", state.done, "total",
                             state.total, "seconds_left", st_json_measurement(state.seconds_left)));
    events->activity = activity;
    events->shown_seconds = now;
}

st_events st_events_start(void) {
    return (st_events){.display = {.warn = warn, .note = note, .progress = update}};
}
