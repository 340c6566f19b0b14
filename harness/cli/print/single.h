/* What `inspect`, `plan` and `run` print alike, from the report of "harness/lead/single.h". */
#pragma once

#include "harness/lead/single.h"

/* The model, the device, the candidate and the budget. */
void st_print_setup(const st_single *single);

/* The predicted time of a step, and where it comes from. */
void st_print_prediction(const json_t *report);

/* The planned peak, and what it is made of. */
void st_print_memory(const json_t *report);

void st_print_flow(const st_flow *flow);

/* With --json, prints what is known of a budget that was missed. Returns the tuning's `status`. */
st_status st_print_miss(const st_tuning *tuning, st_status status);

/* The same, or what is known of a check that failed. */
st_status st_print_failure(const st_single *single, st_status status);

/* Carries out one of those commands, and has `print` show the result. */
typedef st_status st_single_printer(const st_single *single, st_error *error);
st_status st_lead_single(const st_settings *settings, st_ranks *ranks, st_single_printer *print,
                         st_error *error);
