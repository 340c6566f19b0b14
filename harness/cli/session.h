/* What `inspect`, `plan` and `run` share: the model open on every rank, and one plan. */
#pragma once

#include "harness/cli/ranks.h"

typedef struct {
    st_pool pool;
    const st_options *options;
    st_worker *worker;
    st_setup setup;
    st_open_reply open;    /* rank 0's */
    st_plan_choice choice; /* what the options ask for, with the budget in bytes */
    bool has_plans_budget; /* which is that of --plan, since --budget is not given */
    st_plan_reply plan;
    json_t *open_request, *plan_file;
    st_errand opening, planning; /* what the replies point into */
} st_session;

/* Sends the outputs through the gate, opens the model, prints its warnings, and plans what the
 * options ask for. A plan that misses the budget is ST_NO_FIT. If it `will_run`, all of the data is
 * checked, and the default budget is the free memory. Close the session even if this fails. */
st_status st_session_open(st_session *session, const st_options *options, st_worker *worker,
                          bool will_run, st_error *error);
void st_session_close(st_session *session);

/* Takes the request. Release the errand in any case. */
st_status st_session_call(st_session *session, json_t *request, st_reach reach, st_errand *errand,
                          st_error *error);

/* The object of `plan --json`. NULL when memory runs out. */
json_t *st_session_to_json(const st_session *session);

/* Prints the model, the device, the candidate and the budget. */
void st_session_print_setup(const st_session *session);

/* Prints the predicted time of a step, and where it comes from. */
void st_session_print_prediction(const st_session *session);

/* Prints the planned peak, and what it is made of. */
void st_session_print_memory(const st_session *session);
