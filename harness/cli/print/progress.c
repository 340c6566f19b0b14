/* The progress display. */
#include "harness/cli/print/progress.h"

#include "core/base/clock.h"
#include "core/base/hash.h"
#include "core/text/utf8.h"
#include "harness/cli/print/output.h"
#include "harness/cli/print/ranking.h"
#include "harness/mpi/launcher.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIVE_INTERVAL_SECONDS 0.25
#define LOG_INTERVAL_SECONDS 30.0

static void clear(st_progress *progress) {
    if (progress->drawn)
        fputs("\r\033[K", stderr);
    progress->drawn = false;
}

static void update(st_display *display, const st_tuner *tuner) {
    st_progress *progress = (st_progress *)display;
    if (!tuner) {
        clear(progress);
        return;
    }
    double now = st_clock_seconds();
    const char *activity = st_tuner_activity(tuner);
    double interval = progress->live ? LIVE_INTERVAL_SECONDS : LOG_INTERVAL_SECONDS;
    bool due = activity != progress->activity || now - progress->shown_seconds >= interval ||
               (progress->live && !progress->drawn);
    if (!activity || !due)
        return;
    st_tuner_progress state = st_tuner_get_progress(tuner, now);
    char count[32] = "", left[64] = "";
    if (state.done > 0 || isfinite(state.seconds_left))
        snprintf(count, sizeof count, ": %d of %d", state.done, state.total);
    if (isfinite(state.seconds_left))
        snprintf(left, sizeof left, ", about %s left", st_format_seconds(state.seconds_left).text);
    fprintf(stderr, "%s%s%s%s%s", progress->live ? "\r" : "", activity, count, left,
            progress->live ? "\033[K" : "\n");
    progress->drawn = progress->live;
    progress->activity = activity;
    progress->shown_seconds = now;
}

static void note_trial(st_display *display, const st_trial_row *trial) {
    char outcome[512];
    if (trial->status == ST_STATUS_OK)
        snprintf(outcome, sizeof outcome, "%s ms a step", st_format_ms(trial->step_ms).text);
    else
        snprintf(outcome, sizeof outcome, "%s: %s", st_row_status_names[trial->status],
                 trial->message);
    clear((st_progress *)display);
    fprintf(stderr, "trial %" PRId64 " on rank %" PRId64 ", %s: %s\n", trial->id, trial->rank,
            st_trial_name(trial).text, st_text_tame(outcome));
}

static bool is_repeat(st_progress *progress, const char *text) {
    uint64_t hash = st_hash_text(0, text);
    for (int i = 0; i < progress->shown_count; i++)
        if (progress->shown_hashes[i] == hash)
            return true;
    if (progress->drops_repeats && progress->shown_count < ST_MAX_REMEMBERED_TEXTS)
        progress->shown_hashes[progress->shown_count++] = hash;
    return false;
}

static void warn(st_display *display, const char *text) {
    clear((st_progress *)display);
    if (!is_repeat((st_progress *)display, text))
        st_warn("%s", text);
}

static void note(st_display *display, const char *lines) {
    clear((st_progress *)display);
    if (!is_repeat((st_progress *)display, lines))
        st_note(lines);
}

st_progress st_progress_start(bool shows_progress) {
    const char *terminal = getenv("TERM");
    bool dumb = terminal && strcmp(terminal, "dumb") == 0;
    return (st_progress){
        {warn, note, shows_progress ? update : NULL, shows_progress ? note_trial : NULL},
        .live = shows_progress && !dumb && (isatty(STDERR_FILENO) || st_launcher_has_terminal())};
}
