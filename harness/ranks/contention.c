/* Turns the kernel's counters around a visit into shares. */
#include "harness/ranks/contention.h"

#include "core/base/clock.h"
#include "core/text/json.h"
#include "harness/protocol/keys.h"
#include "harness/protocol/replies.h"

#include <math.h>
#include <unistd.h>

/* The host's counters are read over at least ten of their ticks, once the run is that old. */
static const double SHORTEST_SPAN_SECONDS = 10 * ST_CPU_TICK_SECONDS;

/* A runner that needs a CPU for less of a visit mostly sleeps, and neighbours hardly slow it. */
static const double COMPUTING_SHARE = 0.25;

/* Never below zero, and to three places. NaN stays. */
static double share(double part, double whole) {
    return part < 0 ? 0 : round(1000 * part / whole) / 1000;
}

st_contention st_contention_of(const st_visit_usage *usage, bool on_cpu) {
    const st_process_time *runner = &usage->runner;
    const st_host_time *host = &usage->host;
    /* Threads that fill all their CPUs wait only for one another, which is the program's doing. */
    double unused = usage->allowed_cpus * usage->visit_seconds - runner->running;
    double waiting = runner->waiting > unused ? unused : runner->waiting;
    st_contention found = {share(waiting, usage->visit_seconds), NAN, NAN};
    bool computes =
        runner->running + fmax(runner->waiting, 0) >= COMPUTING_SHARE * usage->visit_seconds;
    /* The job's time falls when a killed runner's children take theirs with them. */
    if (!on_cpu || !computes || host->job < 0)
        return found;
    /* A tick is taken off each, so that rounding alone is never taken for a neighbour. */
    double all = usage->host_cpus * usage->host_seconds, busy = all - host->idle;
    found.neighbour_share = share(busy - host->stolen - host->job - ST_CPU_TICK_SECONDS, all);
    found.stolen_share = share(host->stolen - ST_CPU_TICK_SECONDS, busy);
    return found;
}

static st_host_reading read_host(const st_tenant *tenant) {
    st_host_time time = st_read_host_time(tenant->host_ranks);
    return (st_host_reading){st_clock_seconds(), time};
}

void st_contention_begin(st_contention_meter *meter, const st_tenant *tenant, bool is_visit) {
    if (meter->times_are_made_up)
        return;
    if (st_clock_seconds() - meter->newer.seconds >= SHORTEST_SPAN_SECONDS) {
        st_host_reading now = read_host(tenant);
        meter->older = meter->newer.seconds > 0 ? meter->newer : now;
        meter->newer = now;
    }
    if (is_visit)
        meter->runner = st_read_process_time(tenant->runner);
    meter->asked_seconds = st_clock_seconds();
}

static st_visit_usage measure(const st_contention_meter *meter, const st_tenant *tenant,
                              double visit_seconds) {
    st_process_time runner = st_read_process_time(tenant->runner);
    st_host_reading now = read_host(tenant);
    const st_host_reading *then =
        now.seconds - meter->newer.seconds >= SHORTEST_SPAN_SECONDS ? &meter->newer : &meter->older;
    return (st_visit_usage){
        .visit_seconds = visit_seconds,
        .runner = {runner.running - meter->runner.running, runner.waiting - meter->runner.waiting},
        .allowed_cpus = st_count_allowed_cpus(tenant->runner),
        .host_seconds = now.seconds - then->seconds,
        .host = {now.time.idle - then->time.idle, now.time.stolen - then->time.stolen,
                 now.time.job - then->time.job},
        .host_cpus = (int)sysconf(_SC_NPROCESSORS_ONLN),
    };
}

static double reported_seconds(const json_t *reply) {
    const json_t *steps = json_object_get(reply, "phase_ms");
    double ms = 0;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        st_step_time time = st_step_time_from_json(json_array_get(steps, i));
        ms += st_step_ms(&time);
    }
    return ms / 1000;
}

st_status st_contention_end(st_contention_meter *meter, const st_tenant *tenant, bool on_cpu,
                            json_t *reply, st_error *error) {
    double seconds = st_clock_seconds() - meter->asked_seconds;
    /* A simulator's times do not depend on this host, however busy it is. */
    meter->times_are_made_up |= reported_seconds(reply) > seconds;
    st_contention found = {NAN, NAN, NAN};
    if (!meter->times_are_made_up) {
        st_visit_usage usage = measure(meter, tenant, seconds);
        found = st_contention_of(&usage, on_cpu);
    }
    ST_TRY(st_key_set(reply, "waiting_share", st_json_measurement(found.waiting_share), error));
    ST_TRY(st_key_set(reply, "neighbour_share", st_json_measurement(found.neighbour_share), error));
    return st_key_set(reply, "stolen_share", st_json_measurement(found.stolen_share), error);
}
