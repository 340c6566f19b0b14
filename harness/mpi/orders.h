/* What rank 0 and the workers say to each other.
 *
 *   order       {"open": {...}, "request": {...}, "timeout_seconds": 60, "circle": an st_circle}.
 *               One that only opens has "check_data" in place of the request. Only one for a whole
 *               group has "circle", and one for several ranks has "shared": true
 *   alarm       {"alarm": true}, ahead of the report on a shared order that has failed
 *   recall      {"recall": true}, on the first alarm, to those who have not reported yet
 *   report      {"state": an st_runner_state, "reply": {...}, "message": "..."}
 *   plea        {"stop": a signal's number}, from a rank that got one
 *   dismissal   {"exit": an st_status} */
#pragma once

#include "harness/mpi/transport.h"
#include "harness/runner/runner.h"

/* Who carries an order out. */
typedef enum {
    ST_REACH_LEADER, /* the first rank of a team */
    ST_REACH_EACH,   /* all of the team, each by itself */
    ST_REACH_TEAM,   /* all of the team, as one group */
    ST_REACH_WORLD,
} st_reach;

typedef struct {
    const json_t *open;
    json_t *request; /* NULL only to open; it is taken */
    bool opens_only, check_data;
    double timeout_seconds;
    st_reach reach;
} st_order;

/* The reports of the ranks [first, first + count) on one order. `{0}` awaits none. */
typedef struct {
    int first, count, missing;
    json_t **reports;
    bool recalled;
} st_errand;

st_status st_errand_send(st_transport *transport, int team, const st_order *order,
                         st_errand *errand, st_error *error);

/* Takes the report, or the alarm. */
st_status st_errand_note(st_transport *transport, st_errand *errand, int rank, json_t *report,
                         st_error *error);

/* Of an errand with no report missing: ST_RUNNER_REPLIED and ST_OK if all answered without an
 * error. Otherwise how the member that is most to blame ended, which `culprit` names. */
st_status st_errand_status(const st_errand *errand, st_runner_state *state, int *culprit,
                           st_error *error);

json_t *st_errand_reply(const st_errand *errand, int member);
void st_errand_release(st_errand *errand);

/* Takes a report or an alarm if one has come; else sets it to NULL. A plea is ST_STOPPED. */
st_status st_receive_report(st_transport *transport, int *rank, json_t **report, st_error *error);

/* Tells the other ranks to stop whatever they do, and to exit with this status. */
st_status st_dismiss_workers(st_transport *transport, st_status exit_status, st_error *error);
