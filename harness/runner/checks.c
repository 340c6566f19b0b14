/* The answers to the requests of `steptune doctor`, which need a device but no model. */
#include "core/base/clock.h"
#include "core/text/json.h"
#include "harness/runner/answers.h"
#include "kernels/check/check.h"

#include <sched.h>

enum { FEWEST_SAMPLES = 2, MOST_SAMPLES = 16 };

/* A GPU compiles a kernel for most samples, so these keep all checks together within a minute. The
 * many elementwise operations share their loop, whereas a library takes only some samples. */
static double seconds_for(st_op op) {
    st_op_kind kind = st_op_describe(op)->kind;
    return kind == ST_KIND_ELEMENTWISE ? 0.05 : kind == ST_KIND_COMPUTE_BOUND ? 0.75 : 0.2;
}

/* NULL when memory runs out. */
static const char *list_cores(st_pool *pool, const cpu_set_t *mask) {
    const char *list = "";
    for (int core = 0; list && core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, mask))
            continue;
        int first = core;
        while (core + 1 < CPU_SETSIZE && CPU_ISSET(core + 1, mask))
            core++;
        list = st_pool_format(pool, "%s%s%d", list, *list ? "," : "", first);
        if (list && core > first)
            list = st_pool_format(pool, "%s-%d", list, core);
    }
    return list;
}

st_status st_answer_device(st_server *server, json_t *request, json_t **reply, st_error *error) {
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) != 0)
        CPU_ZERO(&mask);
    ST_TRY(st_server_create_device(server, request, reply, error));
    *reply = st_json_merge(
        *reply, json_pack("{ss si si}", "cores", list_cores(&server->pool, &mask), "core_count",
                          CPU_COUNT(&mask), "precisions", server->device->target.precisions));
    return ST_OK;
}

static json_t *reply_check(const st_finding *finding, int samples, const char *kernels) {
    return json_pack("{so si ss}", "finding", st_json_text(finding->text), "samples", samples,
                     "kernels", kernels);
}

/* The names that the list lacks go at its end. NULL when memory runs out. */
static const char *add_names(st_pool *pool, const char *list, const char *const *names) {
    for (; list && *names; names++) {
        const char *padded = st_pool_format(pool, " %s,", list);
        const char *wanted = st_pool_format(pool, " %s,", *names);
        if (!padded || !wanted)
            return NULL;
        if (!strstr(padded, wanted))
            list = st_pool_format(pool, "%s%s%s", list, *list ? ", " : "", *names);
    }
    return list;
}

st_status st_answer_kernel(st_server *server, json_t *request, json_t **reply, st_error *error) {
    st_op op = (st_op)st_json_integer_at(request, "op");
    st_precision precision = (st_precision)st_json_integer_at(request, "precision");
    uint64_t seed = server->settings.workload.seed;
    int samples = 0;
    double deadline = st_clock_seconds() + seconds_for(op);
    st_finding finding = {0};
    const char *kernels = "";
    while (!*finding.text && samples < MOST_SAMPLES &&
           (samples < FEWEST_SAMPLES || st_clock_seconds() < deadline)) {
        ST_TRY(st_check_kernel(server->device, op, precision, seed, samples, &finding, error));
        kernels = add_names(&server->pool, kernels, finding.kernels);
        samples++;
    }
    *reply = reply_check(&finding, samples, kernels);
    return ST_OK;
}

st_status st_answer_all_reduce(st_server *server, json_t *request, json_t **reply,
                               st_error *error) {
    (void)request;
    st_finding finding;
    const st_group *group = server->relay.window ? &server->relay.group : NULL;
    ST_TRY(st_check_all_reduce(server->device, group, &finding, error));
    *reply = reply_check(&finding, 1, "");
    return ST_OK;
}
