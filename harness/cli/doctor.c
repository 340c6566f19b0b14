/* steptune doctor: checks MPI, the devices, binding, an all-reduce and every kernel. Each check is
 * an order of its own, so a kernel that crashes its runner costs that check alone. */
#include "core/base/clock.h"
#include "core/text/json.h"
#include "core/text/units.h"
#include "harness/cli/commands.h"
#include "harness/cli/output.h"
#include "harness/cli/ranks.h"
#include "harness/runner/checks.h"
#include "kernels/check/check.h"

#include <math.h>
#include <string.h>

typedef enum { OK, WARNING, FAILED, SKIPPED, OUTCOMES } outcome;

static const char *const outcome_names[OUTCOMES] = {"ok", "warning", "failed", "skipped"};

/* A device that has hung this often would likely keep us waiting for each kernel. */
enum { MOST_TIMEOUTS = 2 };

typedef struct {
    st_pool pool;
    const st_options *options;
    st_worker *worker;
    const st_transport *transport;
    json_t *open;
    st_errand opening;
    st_device_reply *devices; /* by rank, pointing into `opening`; NULL unless all have one */
    bool can_reduce;
    int timeouts;
    json_t *checks; /* NULL once memory has run out */
    int counts[OUTCOMES];
} checkup;

static const char *plural(int count) {
    return count == 1 ? "" : "s";
}

/* A line appears as soon as it is known, so that the last one tells where a wait began. */
ST_PRINTF(4)
static void note(checkup *self, const char *name, outcome result, const char *format, ...) {
    st_error detail;
    va_list arguments;
    va_start(arguments, format);
    st_error_set_list(&detail, ST_OK, format, arguments);
    va_end(arguments);
    for (char *end = detail.message; (end = strchr(end, '\n'));)
        *end = ' '; /* as in a compiler's log */
    self->counts[result]++;
    self->checks = st_json_append(self->checks, json_pack("{ss ss so}", "name", name, "status",
                                                          outcome_names[result], "detail",
                                                          st_json_text(detail.message)));
    if (self->options->json)
        return;
    st_set_colour(result == FAILED    ? ST_RED
                  : result == WARNING ? ST_YELLOW
                  : result == OK      ? ST_GREEN
                                      : ST_PLAIN);
    int column = printf("%-8s", result == FAILED ? "FAILED" : outcome_names[result]);
    st_set_colour(ST_PLAIN);
    st_print_wrapped(detail.message, column + printf(" %-28s ", name));
    fflush(stdout);
}

/* What a runner fails at is the check's failure, which this notes, and not the command's. */
static st_status ask(checkup *self, const char *name, st_order order, st_errand *errand,
                     bool *answered, st_error *error) {
    order.open = self->open;
    order.timeout_seconds = self->options->trial_timeout_seconds;
    st_status status = st_ranks_call(self->worker, &order, errand, error);
    *answered = status == ST_OK;
    if (status == ST_OK || errand->missing > 0)
        return status;
    st_runner_state state;
    st_errand_status(errand, &state, &(int){0}, error);
    self->timeouts += state == ST_RUNNER_TIMED_OUT;
    note(self, name, FAILED, "%s", error->message);
    return ST_OK;
}

static int count_hosts(const st_transport *transport) {
    double hosts = 0;
    for (int rank = 0; rank < transport->size; rank++)
        hosts += 1.0 / transport->places[rank].host_ranks;
    return (int)lround(hosts);
}

static void check_mpi(checkup *self) {
    const st_transport *transport = self->transport;
    int hosts = count_hosts(transport);
    if (*transport->library)
        note(self, "mpi", OK, "%s, %d rank%s on %d host%s", transport->library, transport->size,
             plural(transport->size), hosts, plural(hosts));
    else
        note(self, "mpi", SKIPPED, "one rank, without MPI; to check it: %s",
             self->options->command->example);
}

static st_status check_devices(checkup *self, st_error *error) {
    bool answered = false;
    ST_TRY(ask(self, "device", (st_order){.opens_only = true, .reach = ST_REACH_EACH},
               &self->opening, &answered, error));
    if (!answered)
        return ST_OK;
    st_device_reply *devices = ST_NEW(&self->pool, st_device_reply, self->transport->size);
    if (!devices)
        return ST_OUT_OF_MEMORY(error);
    int odd = 0;
    for (int rank = 0; rank < self->transport->size; rank++) {
        ST_TRY(st_read_device(st_errand_reply(&self->opening, rank), &devices[rank], error));
        odd = !odd && strcmp(devices[rank].kind, devices->kind) != 0 ? rank : odd;
    }
    self->devices = devices;
    self->can_reduce = !odd;
    const char *notice = *devices[odd].notice ? devices[odd].notice : devices->notice;
    if (odd)
        note(self, "device", FAILED, "rank 0 has a %s device, but rank %d a %s device%s%s",
             devices->kind, odd, devices[odd].kind, *notice ? "; " : "", notice);
    else
        note(self, "device", OK, "%s (%s), %s free; %s%s%s", devices->kind, devices->name,
             st_format_bytes(devices->free_bytes).text, devices->libraries, *notice ? "; " : "",
             notice);
    return ST_OK;
}

/* Of all the ranks that are bound to the same cores as this one. */
static int threads_on_cores_of(const checkup *self, int rank) {
    const st_place *places = self->transport->places;
    int threads = 0;
    for (int other = 0; other < self->transport->size; other++)
        if (strcmp(places[other].host, places[rank].host) == 0 &&
            strcmp(self->devices[other].cores, self->devices[rank].cores) == 0)
            threads += self->devices[other].threads;
    return threads;
}

static void describe_rank(checkup *self, int rank) {
    const st_device_reply *device = &self->devices[rank];
    char name[32];
    snprintf(name, sizeof name, "rank %d", rank);
    bool crowded = device->core_count > 0 && threads_on_cores_of(self, rank) > device->core_count;
    note(self, name, crowded ? WARNING : OK, "%s, core%s %s, %d thread%s, %s%s",
         self->transport->places[rank].host, plural(device->core_count), device->cores,
         device->threads, plural(device->threads), *device->identity ? device->identity : "no GPU",
         crowded ? "; these cores have more threads than they can run at once, which spoils timings"
                 : "");
}

static st_status check_binding(checkup *self, st_error *error) {
    const st_transport *transport = self->transport;
    if (!self->devices) {
        note(self, "binding", SKIPPED, "it needs a device");
        return ST_OK;
    }
    const char **identities = ST_NEW(&self->pool, const char *, transport->size);
    if (!identities)
        return ST_OUT_OF_MEMORY(error);
    for (int rank = 0; rank < transport->size; rank++) {
        describe_rank(self, rank);
        identities[rank] = self->devices[rank].identity;
    }
    bool has_gpu = *self->devices->identity;
    if (st_check_devices_apart(transport, identities, error) != ST_OK) {
        self->can_reduce = false;
        note(self, "binding", FAILED, "%s", error->message);
    } else if (!has_gpu && transport->idle_cores > 0) {
        note(self, "binding", WARNING, "no rank may use %d core%s of %s; try mpirun --bind-to none",
             transport->idle_cores, plural(transport->idle_cores), transport->places->host);
    } else {
        note(self, "binding", OK, has_gpu ? "no two ranks share a GPU" : "no core is left idle");
    }
    return ST_OK;
}

/* Takes the request, and notes a failure. `least` becomes the reply of the rank that tried the
 * fewest samples, and has none if the check failed. */
static st_status run_check(checkup *self, const char *name, json_t *request, st_reach reach,
                           st_check_reply *least, st_error *error) {
    st_errand errand;
    bool passed = false;
    st_status status =
        ask(self, name, (st_order){.request = request, .reach = reach}, &errand, &passed, error);
    for (int rank = 0; passed && rank < errand.count; rank++) {
        st_check_reply check = {"", 0, ""};
        status = st_read_check(st_errand_reply(&errand, rank), &check, error);
        passed = status == ST_OK && !*check.finding;
        *least = rank == 0 || check.samples < least->samples ? check : *least;
        if (*check.finding)
            note(self, name, FAILED, "rank %d: %s", rank, check.finding);
    }
    *least = passed ? (st_check_reply){"", least->samples,
                                       st_pool_format(&self->pool, "%s", least->kernels)}
                    : (st_check_reply){0};
    st_errand_release(&errand);
    return passed && !least->kernels ? ST_OUT_OF_MEMORY(error) : status;
}

static st_status check_all_reduce(checkup *self, st_error *error) {
    st_check_reply check = {0};
    int size = self->transport->size;
    if (self->can_reduce)
        ST_TRY(
            run_check(self, "all-reduce", st_request_all_reduce(), ST_REACH_TEAM, &check, error));
    else
        note(self, "all-reduce", SKIPPED, "it needs a device of one kind for each rank");
    if (check.samples > 0)
        note(self, "all-reduce", OK, "the sums of %d floats over %d rank%s are right",
             ST_CHECKED_FLOATS, size, plural(size));
    return ST_OK;
}

static st_status check_kernel(checkup *self, st_op op, st_precision precision, st_error *error) {
    char name[64];
    bool lower = precision != ST_PRECISION_FP32;
    snprintf(name, sizeof name, "kernel %s%s%s", st_op_describe(op)->name, lower ? " " : "",
             lower ? st_precision_name(precision) : "");
    st_check_reply check = {0};
    uint64_t seed = self->options->setup.workload.seed;
    if (self->timeouts < MOST_TIMEOUTS)
        ST_TRY(run_check(self, name, st_request_kernel(op, precision, seed), ST_REACH_EACH, &check,
                         error));
    else
        note(self, name, SKIPPED, "%d checks have timed out", self->timeouts);
    if (check.samples > 0)
        note(self, name, OK, "%d samples match the reference%s%s", check.samples,
             *check.kernels ? ", by " : "", check.kernels);
    return ST_OK;
}

/* At each precision that all ranks have. */
static st_status check_kernels(checkup *self, st_error *error) {
    int precisions = self->devices->precisions;
    for (int rank = 1; rank < self->transport->size; rank++)
        precisions &= self->devices[rank].precisions;
    for (st_op op = 0; op < ST_OP_COUNT; op++)
        for (st_precision precision = ST_PRECISION_FP32; precision < ST_PRECISION_COUNT;
             precision++)
            if (st_op_has_precision(op, precision, precisions))
                ST_TRY(check_kernel(self, op, precision, error));
    return ST_OK;
}

static st_status check_all(checkup *self, st_error *error) {
    check_mpi(self);
    ST_TRY(check_devices(self, error));
    ST_TRY(check_binding(self, error));
    ST_TRY(check_all_reduce(self, error));
    if (self->devices)
        return check_kernels(self, error);
    note(self, "kernels", SKIPPED, "they need a device");
    return ST_OK;
}

static json_t *to_json(const checkup *self, double seconds) {
    const st_transport *transport = self->transport;
    json_t *ranks = json_array();
    for (int rank = 0; rank < transport->size; rank++) {
        json_t *row =
            json_pack("{si so}", "rank", rank, "host", st_json_text(transport->places[rank].host));
        const st_device_reply *device = self->devices ? &self->devices[rank] : NULL;
        if (device)
            row = st_json_merge(
                row, json_pack("{ss si ss ss ss? ss sI}", "cores", device->cores, "threads",
                               device->threads, "device", device->kind, "device_name", device->name,
                               "gpu", *device->identity ? device->identity : NULL, "libraries",
                               device->libraries, "free_bytes", (json_int_t)device->free_bytes));
        ranks = st_json_append(ranks, row);
    }
    return json_pack("{sb sf ss? si so sO}", "passed", self->counts[FAILED] == 0, "seconds",
                     seconds, "mpi", *transport->library ? transport->library : NULL, "hosts",
                     count_hosts(transport), "ranks", ranks, "checks", self->checks);
}

static st_status conclude(const checkup *self, double seconds, st_error *error) {
    const int *counts = self->counts;
    if (self->options->json)
        ST_TRY(st_print_json(to_json(self, seconds), error));
    else
        printf("\n%d ok, %d warning%s, %d failed, %d skipped, in %s\n", counts[OK], counts[WARNING],
               plural(counts[WARNING]), counts[FAILED], counts[SKIPPED],
               st_format_seconds(seconds).text);
    fflush(stdout); /* before any rank exits, which makes a launcher end the others */
    if (counts[FAILED] > 0)
        return ST_FAIL(error, ST_FAILED, "%d check%s failed", counts[FAILED],
                       plural(counts[FAILED]));
    return ST_OK;
}

static st_status lead(const st_options *options, st_worker *worker, st_error *error) {
    double start = st_clock_seconds();
    checkup self = {.options = options,
                    worker,
                    worker->transport,
                    st_request_device(&options->setup),
                    .checks = json_array()};
    st_status status = self.open ? check_all(&self, error) : ST_OUT_OF_MEMORY(error);
    if (status == ST_OK)
        status = conclude(&self, st_clock_seconds() - start, error);
    json_decref(self.open);
    json_decref(self.checks);
    st_errand_release(&self.opening);
    st_pool_release(&self.pool);
    return status;
}

st_status st_command_doctor(const st_options *options, st_error *error) {
    return st_lead_ranks(options, lead, error);
}
