/* What our own runner keeps between requests, and during one. */
#pragma once

#include "harness/protocol/requests.h"
#include "harness/runner/costs/stopwatch.h"
#include "harness/runner/relay.h"
#include "harness/settings/settings.h"

#include <stdio.h>

typedef st_status st_device_factory(const char *kind, const st_device_options *options,
                                    st_device **device, st_error *error);

typedef struct {
    FILE *requests, *replies;
    st_device_factory *create_device;
    st_settings settings; /* those that it was sent; they point into the next two */
    st_pool setup_pool;
    json_t *setup_request;
    st_workload *workload;
    st_device *device;
    st_stopwatch stopwatch;
    double last_heartbeat, announced_seconds;

    /* Of the request at hand. */
    st_pool pool;
    st_target target;
    st_relay relay; /* its window is NULL outside a group */
    st_plan *plan, *validation;
} st_server;

/* Takes the message. False if the socket is broken. */
bool st_server_send(st_server *self, json_t *message);

/* `context` is the server. */
void st_server_heartbeat(void *context, double expected_seconds);

/* By the settings. `description` is the device's part of the reply to `open`; the caller owns it.
 */
st_status st_server_create_device(st_server *self, const json_t *request, json_t **description,
                                  st_error *error);

/* What to plan for, until the next call. If it `measures`, calls are timed on the device. */
st_problem st_server_problem(st_server *self, const st_plan_choice *choice, st_purpose purpose,
                             bool measures);

/* Frees what the last request left, and with `setup_too` the workload and the device. */
void st_server_tidy(st_server *self, bool setup_too);
