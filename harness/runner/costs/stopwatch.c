/* A few runs of each specimen, by the device's clock. */
#include "harness/runner/costs/stopwatch.h"

#include "harness/runner/costs/specimen.h"
#include "harness/runner/trial/settling.h"

#include <math.h>

/* The first run may set up a library, so there are two at least. Short calls get more. */
enum { LEAST_RUNS = 2, MOST_RUNS = 4, SWAP_BYTES = 8 << 20 };
/* Calls this small mostly belong to steps that never leave the caches. */
enum { CACHED_BYTES = 256 << 10 };
static const double enough_seconds = 0.01;

/* Starting and timing a run costs a GPU some microseconds, which a call inside a step does not pay.
 * So a call is repeated within one run until that lasts long enough to hide them. */
enum { MOST_REPEATS = 64 };
static const double least_run_seconds = 200e-6;

/* Only for telling the supervisor what to expect. */
static const double slow_flops_per_second = 10e9, slow_bytes_per_second = 1e9;

typedef struct {
    uint64_t signature;
    double seconds;
} known_call;

void st_stopwatch_release(st_stopwatch *stopwatch) {
    st_pool_release(&stopwatch->pool);
    *stopwatch = (st_stopwatch){0};
}

static st_status time_run(st_device *device, int32_t first, int32_t end, st_step_time *time,
                          st_error *error) {
    ST_TRY(device->functions->run(device, first, end, error));
    return device->functions->finish(device, time, error);
}

/* Settling for every call would take long. It is done once, and again whenever the clock has
 * fallen, as it may while a kernel is compiled. */
static st_status settle(st_stopwatch *self, int32_t first, int32_t end, st_error *error) {
    st_step_time time;
    ST_TRY(time_run(self->device, first, end, &time, error));
    if (self->has_settled && !st_is_slower(time.clock_mhz, self->settled_mhz))
        return ST_OK;
    for (st_settling settling = {0}; !st_settling_add(&settling, &time);)
        ST_TRY(time_run(self->device, first, end, &time, error));
    self->has_settled = true;
    self->settled_mhz = time.clock_mhz;
    return ST_OK;
}

/* In a step a call comes after others, which have taken the caches, and so does the first run here.
 * But that may also have set up a library, or been interrupted, so it may exceed the least time by
 * no more than fetching all its memory takes. */
static st_status time_loaded(st_stopwatch *self, const st_specimen *specimen, int32_t repeats,
                             double *result, st_error *error) {
    st_device *device = self->device;
    int32_t call = specimen->program.instructions.count - 1, end = call + repeats;
    if (device->functions->rehearse)
        ST_TRY(device->functions->rehearse(device, call, end, error));
    ST_TRY(st_specimen_fill(specimen, device, false, error));
    if (device->functions->rehearse)
        ST_TRY(settle(self, call, end, error));
    double spent = 0, first = 0, least = INFINITY;
    for (int run = 0; run < LEAST_RUNS || (run < MOST_RUNS && spent < enough_seconds); run++) {
        st_step_time time;
        if (run > 0)
            ST_TRY(st_specimen_fill(specimen, device, true, error));
        ST_TRY(time_run(device, call, end, &time, error));
        double seconds = st_step_ms(&time) / 1e3 / repeats;
        first = run == 0 ? seconds : first;
        least = fmin(least, seconds);
        spent += seconds;
    }
    double refetching =
        (double)specimen->program.arena_bytes / device->target.memory_bytes_per_second;
    *result =
        specimen->program.arena_bytes < CACHED_BYTES ? least : fmin(first, least + refetching);
    return ST_OK;
}

/* Loads the specimen with its last call so many times over, and gives the time of one. */
static st_status time_repeated(st_pool *pool, st_stopwatch *self, const st_specimen *specimen,
                               int32_t repeats, double *seconds, st_error *error) {
    st_program program = specimen->program;
    st_buffer everything = specimen->everything;
    int32_t call = program.instructions.count - 1, end = call + repeats;
    if (!(program.instructions.items = ST_NEW(pool, st_instruction, end)))
        return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < end; i++)
        program.instructions.items[i] = specimen->calls[i < call ? i : call];
    program.instructions.count = program.instructions.capacity = everything.end = end;
    program.buffers.items = &everything;
    st_status status = self->device->functions->load(self->device, &program, error);
    if (status == ST_OK)
        status = time_loaded(self, specimen, repeats, seconds, error);
    self->device->functions->unload(self->device);
    return status;
}

static st_status time_call(st_pool *pool, st_stopwatch *self, const st_instruction *call,
                           double *seconds, st_error *error) {
    st_device *device = self->device;
    st_specimen specimen;
    ST_TRY(st_specimen_make(pool, &device->target, call, &specimen, error));
    double expected = (double)specimen.program.arena_bytes / slow_bytes_per_second +
                      st_instruction_flops(call) / slow_flops_per_second;
    if (self->progress)
        self->progress(self->progress_context, LEAST_RUNS * expected);
    ST_TRY(time_repeated(pool, self, &specimen, 1, seconds, error));
    if (!device->functions->rehearse || *seconds >= least_run_seconds)
        return ST_OK;
    /* The time so far may be mostly latency, hence the factor. */
    double repeats = fmin(MOST_REPEATS, ceil(2 * least_run_seconds / *seconds));
    return time_repeated(pool, self, &specimen, (int32_t)repeats, seconds, error);
}

double st_stopwatch_seconds(st_stopwatch *stopwatch, const st_instruction *call) {
    known_call answer = {.signature = st_call_signature(call)};
    known_call *known = st_map_find(&stopwatch->known, &answer.signature, sizeof answer.signature);
    if (known)
        return known->seconds;
    st_pool scratch = {0};
    if (time_call(&scratch, stopwatch, call, &answer.seconds, &(st_error){0}) != ST_OK)
        answer.seconds = NAN;
    st_pool_release(&scratch);
    /* Without memory to remember it, it is timed again. */
    if ((known = st_pool_copy(&stopwatch->pool, &answer, 1, sizeof answer)))
        st_map_store(&stopwatch->pool, &stopwatch->known, &known->signature,
                     sizeof known->signature, known);
    return answer.seconds;
}

static st_status time_round_trip(st_device *device, int64_t bytes, double *least, st_error *error) {
    st_operand moved = {ST_U8, ST_SHAPE(bytes), {1}, 0, 0};
    st_instruction calls[] = {
        {.op = ST_OP_SWAP_OUT, .input_count = 1, .inputs = &moved},
        {.op = ST_OP_AWAIT, .input_count = 1, .inputs = &moved},
        {.op = ST_OP_SWAP_IN, .attributes.transfer = {1, 0}, .output_count = 1, .outputs = &moved},
        {.op = ST_OP_AWAIT, .attributes.transfer = {1, 0}, .input_count = 1, .inputs = &moved},
    };
    st_buffer buffer = {
        .bytes = bytes, .end = ST_COUNT(calls), .tensor = &(st_tensor){0}, .swapped = true};
    st_program program = {.instructions = {calls, ST_COUNT(calls), ST_COUNT(calls)},
                          .buffers = {&buffer, 1, 1},
                          .arena_bytes = bytes,
                          .spill_bytes = bytes,
                          .transfer_count = 2};
    st_status status = device->functions->load(device, &program, error);
    *least = INFINITY;
    for (int run = 0; status == ST_OK && run < MOST_RUNS; run++) {
        st_step_time time = {0};
        status = time_run(device, 0, ST_COUNT(calls), &time, error);
        *least = fmin(*least, st_step_ms(&time) / 1e3);
    }
    device->functions->unload(device);
    return status;
}

double st_stopwatch_swap_rate(st_stopwatch *stopwatch, int64_t most_bytes) {
    double *rate = &stopwatch->swap_bytes_per_second, seconds;
    if (*rate > 0)
        return *rate;
    int64_t pages = (most_bytes < SWAP_BYTES ? most_bytes : SWAP_BYTES) / ST_SPILL_ALIGNMENT;
    int64_t bytes = (pages > 0 ? pages : 1) * ST_SPILL_ALIGNMENT;
    *rate = stopwatch->device->target.swap_bytes_per_second;
    if (*rate > 0 && time_round_trip(stopwatch->device, bytes, &seconds, &(st_error){0}) == ST_OK &&
        seconds > 0)
        *rate = 2 * (double)bytes / seconds;
    return *rate;
}
