/* Asks the runners, and words what they found. */
#include "harness/lead/checkup.h"

#include "core/base/clock.h"
#include "core/text/json.h"
#include "harness/mpi/library.h"
#include "harness/ranks/dispatch.h"
#include "harness/settings/framework.h"
#include "harness/settings/sending.h"
#include "kernels/check/check.h"

#include <math.h>
#include <string.h>

const char *const st_checkup_outcome_names[ST_CHECKUP_OUTCOMES] = {"ok", "warning", "failed",
                                                                   "skipped"};

/* A device that has hung this often would likely keep us waiting for each kernel. */
enum { MOST_TIMEOUTS = 2 };

typedef struct {
    st_pool pool;
    const st_settings *settings;
    st_ranks *ranks;
    st_transport *transport;
    st_checkup_listener *listener;
    json_t *open, *told;
    json_t *checks;  /* NULL once memory has run out */
    json_t *devices; /* each rank's reply to "device"; NULL unless all have one */
    bool can_reduce;
    int timeouts;
    st_checkup *result;
} checkup;

ST_PRINTF(4)
static void note(checkup *self, const char *name, st_checkup_outcome outcome, const char *format,
                 ...) {
    st_error detail;
    va_list arguments;
    va_start(arguments, format);
    st_error_set_list(&detail, ST_OK, format, arguments);
    va_end(arguments);
    for (char *end = detail.message; (end = strchr(end, '\n'));)
        *end = ' '; /* as in a compiler's log */
    self->result->counts[outcome]++;
    self->checks = st_json_append(self->checks, json_pack("{ss ss so}", "name", name, "status",
                                                          st_checkup_outcome_names[outcome],
                                                          "detail", st_json_text(detail.message)));
    if (self->listener)
        self->listener(name, outcome, detail.message);
}

/* Takes the request, or NULL to open the devices. What a runner fails at is the check's failure,
 * and not the command's: this notes it, and leaves `replies` NULL. Else the caller owns them. */
static st_status ask(checkup *self, const char *name, json_t *request, st_reach reach,
                     json_t **replies, st_error *error) {
    st_task task = {request, reach, .timeout_seconds = self->settings->trial_timeout_seconds};
    st_dispatch dispatch;
    st_status status = st_dispatch_send(self->transport, 0, self->open, &task, &dispatch, error);
    status = status == ST_OK ? st_ranks_await(self->ranks, &dispatch, self->told, error) : status;
    st_status failure = status == ST_OK ? st_dispatch_status(&dispatch, &(int){0}, error) : ST_OK;
    self->timeouts += failure == ST_TIMED_OUT;
    if (failure != ST_OK)
        note(self, name, ST_CHECKUP_FAILED, "%s", error->message);
    *replies = status == ST_OK && failure == ST_OK ? json_incref(dispatch.replies) : NULL;
    st_dispatch_release(&dispatch);
    return status;
}

static const char *text_of(const checkup *self, int rank, const char *key) {
    return st_json_text_at(json_array_get(self->devices, (size_t)rank), key);
}

static int64_t count_of(const checkup *self, int rank, const char *key) {
    return st_json_integer_at(json_array_get(self->devices, (size_t)rank), key);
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
        note(self, "mpi", ST_CHECKUP_OK, "%s, %d rank%s on %d host%s", transport->library,
             transport->size, st_plural(transport->size), hosts, st_plural(hosts));
    else if (st_program_exists("mpirun"))
        note(self, "mpi", ST_CHECKUP_SKIPPED,
             "one rank, without MPI; to check it: mpirun -np 2 steptune doctor");
    else
        note(self, "mpi", ST_CHECKUP_SKIPPED,
             "one rank, without MPI; more need srun, or the mpirun of %s, which is not on PATH: "
             "load its module, or run %s",
             st_mpi_library().text,
             strstr(st_mpi_library().text, "Open MPI")
                 ? "apt install openmpi-bin or conda install -c conda-forge openmpi"
                 : "apt install mpich or conda install -c conda-forge mpich");
}

static st_status check_devices(checkup *self, st_error *error) {
    ST_TRY(ask(self, "device", NULL, ST_REACH_EACH, &self->devices, error));
    if (!self->devices)
        return ST_OK;
    const char *kind = text_of(self, 0, "device_kind");
    int odd = 0;
    for (int rank = 0; rank < self->transport->size && !odd; rank++)
        odd = strcmp(text_of(self, rank, "device_kind"), kind) != 0 ? rank : 0;
    self->can_reduce = !odd;
    const char *why = text_of(self, *text_of(self, odd, "device_note") ? odd : 0, "device_note");
    if (odd)
        note(self, "device", ST_CHECKUP_FAILED,
             "rank 0 has a %s device, but rank %d a %s device%s%s", kind, odd,
             text_of(self, odd, "device_kind"), *why ? "; " : "", why);
    else
        note(self, "device", ST_CHECKUP_OK, "%s (%s), %s free; %s%s%s", kind,
             text_of(self, 0, "device_name"), st_format_bytes(count_of(self, 0, "free_bytes")).text,
             text_of(self, 0, "libraries"), *why ? "; " : "", why);
    return ST_OK;
}

static void describe_rank(checkup *self, int rank) {
    const st_place *places = self->transport->places;
    const char *cores = text_of(self, rank, "cores"),
               *identity = text_of(self, rank, "device_identity");
    int64_t core_count = count_of(self, rank, "core_count"),
            threads = count_of(self, rank, "threads"), sharing = 0;
    for (int other = 0; other < self->transport->size; other++)
        if (strcmp(places[other].host, places[rank].host) == 0 &&
            strcmp(text_of(self, other, "cores"), cores) == 0)
            sharing += count_of(self, other, "threads");
    char name[32];
    snprintf(name, sizeof name, "rank %d", rank);
    bool crowded = core_count > 0 && sharing > core_count;
    note(self, name, crowded ? ST_CHECKUP_WARNING : ST_CHECKUP_OK,
         "%s, core%s %s, %d thread%s, %s%s", places[rank].host, st_plural(core_count), cores,
         (int)threads, st_plural(threads), *identity ? identity : "no GPU",
         crowded ? "; these cores have more threads than they can run at once, which spoils "
                   "timings; start fewer ranks, or lower --threads"
                 : "");
}

static st_status check_binding(checkup *self, st_error *error) {
    const st_transport *transport = self->transport;
    if (!self->devices) {
        note(self, "binding", ST_CHECKUP_SKIPPED, "it needs a device");
        return ST_OK;
    }
    const char **identities = ST_NEW(&self->pool, const char *, transport->size);
    if (!identities)
        return ST_OUT_OF_MEMORY(error);
    for (int rank = 0; rank < transport->size; rank++) {
        describe_rank(self, rank);
        identities[rank] = text_of(self, rank, "device_identity");
    }
    bool has_gpu = *text_of(self, 0, "device_identity");
    if (st_check_devices_apart(transport, identities, error) != ST_OK) {
        self->can_reduce = false;
        note(self, "binding", ST_CHECKUP_FAILED, "%s", error->message);
    } else if (!has_gpu && transport->idle_cores > 0) {
        note(self, "binding", ST_CHECKUP_WARNING,
             "no rank may use %d core%s of %s; try mpirun --bind-to none", transport->idle_cores,
             st_plural(transport->idle_cores), transport->places->host);
    } else {
        note(self, "binding", ST_CHECKUP_OK,
             has_gpu ? "no two ranks share a GPU" : "no core is left idle");
    }
    return ST_OK;
}

/* Takes the request, and notes what is found wrong. If nothing is, `least` becomes the reply of the
 * rank that tried the fewest samples, which the caller owns; else NULL. */
static st_status run_check(checkup *self, const char *name, json_t *request, st_reach reach,
                           json_t **least, st_error *error) {
    json_t *replies;
    ST_TRY(request ? ask(self, name, request, reach, &replies, error) : ST_OUT_OF_MEMORY(error));
    *least = json_array_get(replies, 0);
    for (size_t rank = 0; *least && rank < json_array_size(replies); rank++) {
        json_t *reply = json_array_get(replies, rank);
        if (*st_json_text_at(reply, "finding")) {
            note(self, name, ST_CHECKUP_FAILED, "rank %zu: %s", rank,
                 st_json_text_at(reply, "finding"));
            *least = NULL;
        } else if (st_json_integer_at(reply, "samples") < st_json_integer_at(*least, "samples")) {
            *least = reply;
        }
    }
    json_incref(*least);
    json_decref(replies);
    return ST_OK;
}

static st_status check_all_reduce(checkup *self, st_error *error) {
    json_t *reply = NULL;
    int size = self->transport->size;
    if (self->can_reduce)
        ST_TRY(run_check(self, "all-reduce", json_pack("{ss}", "request", "all_reduce"),
                         ST_REACH_GROUP, &reply, error));
    else
        note(self, "all-reduce", ST_CHECKUP_SKIPPED, "it needs a device of one kind for each rank");
    if (reply)
        note(self, "all-reduce", ST_CHECKUP_OK, "the sums of %d floats over %d rank%s are right",
             ST_CHECKED_FLOATS, size, st_plural(size));
    json_decref(reply);
    return ST_OK;
}

static st_status check_kernel(checkup *self, st_op op, st_precision precision, st_error *error) {
    char name[64];
    bool lower = precision != ST_PRECISION_FP32;
    snprintf(name, sizeof name, "kernel %s%s%s", st_op_describe(op)->name, lower ? " " : "",
             lower ? st_precision_name(precision) : "");
    json_t *reply = NULL;
    if (self->timeouts < MOST_TIMEOUTS)
        ST_TRY(run_check(
            self, name,
            json_pack("{ss si si}", "request", "kernel", "op", op, "precision", precision),
            ST_REACH_EACH, &reply, error));
    else
        note(self, name, ST_CHECKUP_SKIPPED, "%d checks have timed out", self->timeouts);
    const char *kernels = st_json_text_at(reply, "kernels");
    if (reply)
        note(self, name, ST_CHECKUP_OK, "%d samples match the reference%s%s",
             (int)st_json_integer_at(reply, "samples"), *kernels ? ", by " : "", kernels);
    json_decref(reply);
    return ST_OK;
}

/* At each precision that all ranks have. */
static st_status check_kernels(checkup *self, st_error *error) {
    int precisions = ~0;
    for (int rank = 0; rank < self->transport->size; rank++)
        precisions &= (int)count_of(self, rank, "precisions");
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
    note(self, "kernels", ST_CHECKUP_SKIPPED, "they need a device");
    return ST_OK;
}

static json_t *to_json(const checkup *self, double seconds) {
    const st_transport *transport = self->transport;
    json_t *ranks = json_array();
    for (int rank = 0; rank < transport->size; rank++) {
        json_t *row =
            json_pack("{si so}", "rank", rank, "host", st_json_text(transport->places[rank].host));
        const char *gpu = text_of(self, rank, "device_identity");
        if (self->devices)
            row = st_json_merge(
                row, json_pack("{ss sI ss ss ss? ss sI}", "cores", text_of(self, rank, "cores"),
                               "threads", (json_int_t)count_of(self, rank, "threads"), "device",
                               text_of(self, rank, "device_kind"), "device_name",
                               text_of(self, rank, "device_name"), "gpu", *gpu ? gpu : NULL,
                               "libraries", text_of(self, rank, "libraries"), "free_bytes",
                               (json_int_t)count_of(self, rank, "free_bytes")));
        ranks = st_json_append(ranks, row);
    }
    return json_pack("{sb sf ss? si so sO}", "passed", self->result->counts[ST_CHECKUP_FAILED] == 0,
                     "seconds", seconds, "mpi", *transport->library ? transport->library : NULL,
                     "hosts", count_hosts(transport), "ranks", ranks, "checks", self->checks);
}

st_status st_checkup_run(const st_settings *settings, st_ranks *ranks,
                         st_checkup_listener *listener, st_checkup *result, st_error *error) {
    double start = st_clock_seconds();
    *result = (st_checkup){0};
    checkup self = {.settings = settings,
                    ranks,
                    ranks->worker.transport,
                    listener,
                    st_settings_to_request(settings, "device"),
                    json_object(),
                    json_array(),
                    .result = result};
    st_status status = self.open && self.told ? check_all(&self, error) : ST_OUT_OF_MEMORY(error);
    if (status == ST_OK && !(result->report = to_json(&self, st_clock_seconds() - start)))
        status = ST_OUT_OF_MEMORY(error);
    json_t *held[] = {self.open, self.told, self.checks, self.devices};
    for (int i = 0; i < ST_COUNT(held); i++)
        json_decref(held[i]);
    st_pool_release(&self.pool);
    return status;
}
