/* How much a visit had to share the machine. Step times alone cannot tell a slower program from a
 * busy host, so the rank measures this beside every visit, whatever the runner is, and `compare`
 * reads it from the samples. */
#pragma once

#include "harness/ranks/allowance.h"
#include "harness/ranks/cpu_time.h"

#include <jansson.h>

typedef struct {
    double seconds; /* by the clock; 0 if there is no reading */
    st_host_time time;
} st_host_reading;

/* What the counters gained around one visit. */
typedef struct {
    double visit_seconds;
    st_process_time runner;
    int allowed_cpus;    /* of the runner */
    double host_seconds; /* the host's counters are coarse, so this span may begin earlier */
    st_host_time host;
    int host_cpus;
} st_visit_usage;

/* The columns of these names: docs/reference/results.md. NaN where they say nothing about the
 * steps. */
typedef struct {
    double waiting_share, neighbour_share, stolen_share;
} st_contention;

st_contention st_contention_of(const st_visit_usage *usage, bool on_cpu);

/* `{0}` has seen nothing yet. */
typedef struct {
    st_host_reading older, newer;
    double asked_seconds;   /* by the clock, when the visit began */
    st_process_time runner; /* then */
    bool times_are_made_up; /* the runner has reported steps that outlast their visit */
} st_contention_meter;

/* Call it just before the runner is sent a request of any kind. */
void st_contention_begin(st_contention_meter *meter, const st_tenant *tenant, bool is_visit);

/* Adds the three shares to the completed reply to a visit. */
st_status st_contention_end(st_contention_meter *meter, const st_tenant *tenant, bool on_cpu,
                            json_t *reply, st_error *error);
