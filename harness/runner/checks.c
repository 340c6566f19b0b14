/* Each request's builder, the runner's answer, and the reader of the reply. */
#include "harness/runner/checks.h"

#include "core/base/clock.h"
#include "core/text/json.h"
#include "harness/runner/server.h"
#include "kernels/check/check.h"

#include <sched.h>

enum { FEWEST_SAMPLES = 2, MOST_SAMPLES = 16 };

/* A GPU compiles a kernel for most samples, so these keep all checks together within a minute. The
 * many elementwise operations share their loop, whereas a library takes only some samples. */
static double seconds_for(st_op op) {
    st_op_kind kind = st_op_describe(op)->kind;
    return kind == ST_KIND_ELEMENTWISE ? 0.05 : kind == ST_KIND_COMPUTE_BOUND ? 0.75 : 0.2;
}

static st_status malformed(const char *what, st_error *error) {
    return ST_FAIL(error, ST_FAILED, "a malformed message passed to or from the runner: %s", what);
}

json_t *st_request_device(const st_setup *setup) {
    return json_pack("{ss ss si}", "request", "device", "device", setup->device, "threads",
                     setup->threads);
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
    st_server_tidy(server, true);
    const char *kind = NULL;
    st_device_options options = {0};
    if (json_unpack(request, "{ss si s?i}", "device", &kind, "threads", &options.threads,
                    "host_rank", &options.host_rank) != 0)
        return malformed("device", error);
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) != 0)
        CPU_ZERO(&mask);
    const char *notice;
    ST_TRY(st_server_create_device(server, kind, &options, &notice, error));
    st_device *device = server->device;
    *reply = json_pack("{ss so ss so so ss si si si sI}", "kind", device->target.device, "name",
                       st_json_text(device->name), "identity", device->identity, "libraries",
                       st_json_text(device->libraries), "notice", st_json_text(notice), "cores",
                       list_cores(&server->pool, &mask), "core_count", CPU_COUNT(&mask), "threads",
                       device->target.threads, "precisions", device->target.precisions,
                       "free_bytes", (json_int_t)device->functions->free_bytes(device));
    return ST_OK;
}

st_status st_read_device(const json_t *reply, st_device_reply *device, st_error *error) {
    ST_TRY(st_reply_status(reply, error));
    json_int_t free_bytes = 0;
    if (json_unpack((json_t *)reply, "{ss ss ss ss ss ss si si si sI}", "kind", &device->kind,
                    "name", &device->name, "identity", &device->identity, "libraries",
                    &device->libraries, "notice", &device->notice, "cores", &device->cores,
                    "core_count", &device->core_count, "threads", &device->threads, "precisions",
                    &device->precisions, "free_bytes", &free_bytes) != 0)
        return malformed("device", error);
    device->free_bytes = free_bytes;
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

json_t *st_request_kernel(st_op op, st_precision precision, uint64_t seed) {
    return json_pack("{ss si si so}", "request", "kernel", "op", (int)op, "precision",
                     (int)precision, "seed", st_json_bits(seed));
}

st_status st_answer_kernel(st_server *server, json_t *request, json_t **reply, st_error *error) {
    int op = 0, precision = ST_PRECISION_FP32, samples = 0;
    uint64_t seed = 0;
    if (json_unpack(request, "{si s?i}", "op", &op, "precision", &precision) != 0 ||
        precision < 0 || precision >= ST_PRECISION_COUNT || op < 0 || op >= ST_OP_COUNT ||
        !st_json_read_bits(json_object_get(request, "seed"), &seed))
        return malformed("kernel", error);
    double deadline = st_clock_seconds() + seconds_for((st_op)op);
    st_finding finding = {0};
    const char *kernels = "";
    while (!*finding.text && samples < MOST_SAMPLES &&
           (samples < FEWEST_SAMPLES || st_clock_seconds() < deadline)) {
        ST_TRY(st_check_kernel(server->device, (st_op)op, (st_precision)precision, seed, samples,
                               &finding, error));
        kernels = add_names(&server->pool, kernels, finding.kernels);
        samples++;
    }
    *reply = reply_check(&finding, samples, kernels);
    return ST_OK;
}

json_t *st_request_all_reduce(void) {
    return json_pack("{ss}", "request", "all_reduce");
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

st_status st_read_check(const json_t *reply, st_check_reply *check, st_error *error) {
    ST_TRY(st_reply_status(reply, error));
    if (json_unpack((json_t *)reply, "{ss si ss}", "finding", &check->finding, "samples",
                    &check->samples, "kernels", &check->kernels) != 0)
        return malformed("check", error);
    return ST_OK;
}
