/* Votes, and the collectives that they agree on. */
#include "harness/ranks/attendance.h"

#include <stdlib.h>
#include <string.h>

/* A vote takes each field's maximum, so the negated fields give the minimum. */
enum { GONE, KIND, COUNT, LESS_KIND, LESS_COUNT };

static bool fits_window(const st_relay_call *call, int members) {
    int64_t each = call->kind == ST_RELAY_SUM ? (int64_t)sizeof(float) : members;
    return call->count >= 0 && call->count <= ST_RELAY_WINDOW_BYTES / each;
}

static bool start_vote(st_attendance *self, st_transport *transport, st_supervisor *runner) {
    self->asked = runner && st_supervisor_take_call(runner, &self->call);
    if (runner && !self->asked)
        return false;
    bool gone = !runner || !fits_window(&self->call, st_peers_size(transport, self->peers));
    st_relay_call call = gone ? (st_relay_call){0} : self->call;
    int64_t vote[ST_VOTE_FIELDS] = {gone, call.kind, call.count, -call.kind, -call.count};
    memcpy(self->vote, vote, sizeof vote);
    transport->functions->start_vote(transport, self->peers, self->vote);
    return self->voting = true;
}

/* A runner that has died since the vote is still owed to the others. */
static st_status take_part(const st_attendance *self, st_transport *transport,
                           st_supervisor *runner, st_error *error) {
    char *blank = runner && runner->child.window ? NULL : calloc(1, ST_RELAY_WINDOW_BYTES);
    char *window = blank || !runner ? blank : runner->child.window;
    if (!window)
        return ST_OUT_OF_MEMORY(error);
    const st_transport_functions *functions = transport->functions;
    st_status status =
        self->call.kind == ST_RELAY_SUM
            ? functions->sum(transport, self->peers, (float *)window, self->call.count, error)
            : functions->gather(transport, self->peers, window, self->call.count, error);
    free(blank);
    return status;
}

st_status st_attend(st_attendance *self, st_transport *transport, st_supervisor *runner,
                    bool *stirred, st_error *error) {
    if (!self->open) {
        if (runner && st_supervisor_take_call(runner, &self->call))
            st_supervisor_answer_call(runner, false);
        return ST_OK;
    }
    if (!self->voting && start_vote(self, transport, runner))
        *stirred = true;
    bool over = false;
    if (self->voting)
        ST_TRY(transport->functions->poll_vote(transport, &over, error));
    if (!over)
        return ST_OK;
    *stirred = true;
    self->voting = false;
    const int64_t *vote = self->vote;
    self->open = !vote[GONE] && vote[KIND] == -vote[LESS_KIND] && vote[COUNT] == -vote[LESS_COUNT];
    if (self->open)
        ST_TRY(take_part(self, transport, runner, error));
    if (runner && self->asked)
        st_supervisor_answer_call(runner, self->open);
    return ST_OK;
}
