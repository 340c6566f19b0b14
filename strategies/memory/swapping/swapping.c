/* Goes through the step in order. Wherever too much is alive, the idle buffer that is needed last
 * is made to have left (Belady, 1966), preferring those whose transfers hide behind compute. Then
 * each is fetched as early as the room allows. */
#include "strategies/memory/swapping/swapping.h"

#include "strategies/cost.h"
#include "strategies/memory/swapping/evictable.h"
#include "strategies/memory/swapping/levels.h"

#include <math.h>

/* A buffer this many times smaller than what is typically idle goes only as a last resort. */
enum { SMALL = 16 };

typedef struct {
    st_swap swap;
    int64_t bytes;
    /* With its transfers hidden, it could be away in [hidden_from, hidden_to). */
    int32_t hidden_from, hidden_to;
    bool chosen;
    int32_t next_review; /* the step at which it next can, or can no longer, leave */
} idle;

typedef ST_LIST(int32_t) span_list;

typedef struct {
    st_pool *scratch;
    int32_t steps;
    st_levels live;
    double *seconds; /* by step: when it starts */
    idle *spans;
    int32_t span_count;
    int64_t small_bytes;
    st_evictables large, small;
    span_list *reviews; /* by step; some are outdated */
} chooser;

static void measure(chooser *self, const st_draft *draft, const st_target *target, int64_t *live) {
    const st_program *program = &draft->program;
    for (int32_t b = 0; b < program->buffers.count; b++) {
        const st_buffer *buffer = &program->buffers.items[b];
        live[buffer->first] += buffer->bytes;
        live[buffer->end] -= buffer->bytes;
    }
    for (int32_t step = 0; step < self->steps; step++) {
        live[step + 1] += live[step];
        self->seconds[step + 1] =
            self->seconds[step] + st_estimate_seconds(target, &program->instructions.items[step]);
    }
}

/* The first step in [first, end) that starts at `seconds` or later, or else `end`. */
static int32_t step_at(const chooser *self, int32_t first, int32_t end, double seconds) {
    while (first < end) {
        int32_t middle = first + (end - first) / 2;
        if (self->seconds[middle] < seconds)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

static idle describe(const chooser *self, st_swap span, int64_t bytes, double bytes_per_second) {
    double transfer = (double)bytes / bytes_per_second;
    double gone = self->seconds[span.used + 1] + transfer;
    double too_late = nextafter(self->seconds[span.needed] - transfer, INFINITY);
    return (idle){span, bytes, .hidden_from = step_at(self, span.used + 1, span.needed, gone),
                  .hidden_to = step_at(self, span.used + 2, span.needed + 1, too_late) - 1};
}

/* The live bytes that remain at the worst step when all that is idle has left. */
static int64_t least_peak(const chooser *self, const int64_t *live, int64_t *change) {
    for (int32_t i = 0; i < self->span_count; i++) {
        if (self->spans[i].bytes < ST_SPILL_ALIGNMENT)
            continue;
        change[self->spans[i].swap.used + 1] += self->spans[i].bytes;
        change[self->spans[i].swap.needed] -= self->spans[i].bytes;
    }
    int64_t away = 0, peak = 0;
    for (int32_t step = 0; step < self->steps; step++) {
        away += change[step];
        peak = live[step] - away > peak ? live[step] - away : peak;
    }
    return peak;
}

/* Has the buffer be away at `step`, and for as long after as hides its way back. */
static void evict(chooser *self, idle *span, int32_t step) {
    st_swap *swap = &span->swap;
    if (!span->chosen)
        swap->freed = swap->fetched = step;
    span->chosen = true;
    if (step < swap->freed) {
        st_levels_add(&self->live, step, swap->freed, -span->bytes);
        swap->freed = step;
    }
    int32_t back = span->hidden_to > step ? span->hidden_to : step + 1;
    if (back > swap->fetched) {
        st_levels_add(&self->live, swap->fetched, back, -span->bytes);
        swap->fetched = back;
    }
}

static bool review_at(chooser *self, int32_t number, int32_t step) {
    self->spans[number].next_review = step;
    return ST_PUSH(self->scratch, &self->reviews[step], number);
}

/* Notes whether the buffer can leave at `step`, and when that will change. */
static bool review(chooser *self, int32_t number, int32_t step) {
    const idle *span = &self->spans[number];
    const st_swap *swap = &span->swap;
    bool away = span->chosen && swap->freed <= step && step < swap->fetched;
    bool can_leave = !away && step < swap->needed;
    st_evictables_put(span->bytes >= self->small_bytes ? &self->large : &self->small, number,
                      (st_evictable){self->seconds[span->hidden_from],
                                     self->seconds[span->hidden_to], can_leave ? span->bytes : 0});
    if (away)
        return review_at(self, number, swap->fetched);
    return !can_leave ||
           review_at(self, number, span->chosen && step < swap->freed ? swap->freed : swap->needed);
}

static bool evict_to_fit(chooser *self, int64_t limit) {
    bool ok = true;
    for (int32_t i = 0; ok && i < self->span_count; i++)
        if (self->spans[i].bytes >= ST_SPILL_ALIGNMENT)
            ok = review_at(self, i, self->spans[i].swap.used + 1);
    for (int32_t step = 0; ok && step < self->steps; step++) {
        const span_list *due = &self->reviews[step];
        for (int32_t i = 0; ok && i < due->count; i++)
            if (self->spans[due->items[i]].next_review == step)
                ok = review(self, due->items[i], step);
        double start = self->seconds[step], end = self->seconds[step + 1];
        while (ok && st_levels_at(&self->live, step) > limit) {
            int32_t best = st_evictables_best(&self->large, start, end);
            best = best >= 0 ? best : st_evictables_best(&self->small, start, end);
            if (best < 0)
                break;
            evict(self, &self->spans[best], step);
            ok = review(self, best, step);
        }
    }
    return ok;
}

/* A marked buffer is away between the forward and the backward pass. */
static void evict_marked(chooser *self, const st_program *program) {
    const st_instruction *instructions = program->instructions.items;
    for (idle *span = self->spans; span < self->spans + self->span_count; span++) {
        st_swap swap = span->swap;
        if (!program->buffers.items[swap.buffer].marked ||
            instructions[swap.used].phase != ST_FORWARD ||
            instructions[swap.needed].phase == ST_FORWARD)
            continue;
        if (span->hidden_from >= span->hidden_to) {
            span->hidden_from = swap.used + 1;
            span->hidden_to = swap.needed;
        }
        evict(self, span, span->hidden_from);
    }
}

/* Transfers run one after another, so they start in the order in which they are needed. A buffer
 * that turns out never to be away stays. */
static void fetch_early(chooser *self, const st_program *program, int64_t limit) {
    int32_t earliest = 0;
    for (idle *span = self->spans; span < self->spans + self->span_count; span++) {
        st_swap *swap = &span->swap;
        if (!span->chosen || program->buffers.items[swap->buffer].marked)
            continue;
        int32_t step =
            1 + st_levels_last_above(&self->live, swap->freed, swap->fetched, limit - span->bytes);
        span->chosen = step > swap->freed;
        if (span->chosen && step < earliest)
            step = earliest < swap->fetched ? earliest : swap->fetched;
        st_levels_add(&self->live, step, swap->fetched, span->bytes);
        swap->fetched = step;
        earliest = span->chosen ? step : earliest;
    }
}

static st_status choose(chooser *self, const st_draft *draft, const st_target *target,
                        int64_t *limit, st_error *error) {
    st_pool *scratch = self->scratch;
    st_swaps spans;
    ST_TRY(st_list_idle_spans(scratch, draft, &spans, error));
    self->steps = draft->program.instructions.count;
    self->reviews = ST_NEW(scratch, span_list, self->steps + 1);
    int64_t *live = ST_NEW(scratch, int64_t, 2 * ((int64_t)self->steps + 1));
    self->seconds = ST_NEW(scratch, double, self->steps + 1);
    self->spans = ST_NEW(scratch, idle, spans.count);
    if (!live || !self->reviews || !self->seconds || !self->spans)
        return ST_OUT_OF_MEMORY(error);
    measure(self, draft, target, live);
    if (!st_levels_init(scratch, live, self->steps, &self->live) ||
        !st_evictables_init(scratch, spans.count, &self->large) ||
        !st_evictables_init(scratch, spans.count, &self->small))
        return ST_OUT_OF_MEMORY(error);
    double bytes_sum = 0, squares_sum = 0;
    for (; self->span_count < spans.count; self->span_count++) {
        st_swap span = spans.items[self->span_count];
        int64_t bytes = draft->program.buffers.items[span.buffer].bytes;
        self->spans[self->span_count] = describe(self, span, bytes, target->swap_bytes_per_second);
        bytes_sum += (double)bytes;
        squares_sum += (double)bytes * (double)bytes;
    }
    self->small_bytes = (int64_t)fmax(squares_sum / fmax(bytes_sum, 1) / SMALL, ST_SPILL_ALIGNMENT);
    int64_t least = least_peak(self, live, live + self->steps + 1);
    *limit = *limit > least ? *limit : least;
    evict_marked(self, &draft->program);
    if (!evict_to_fit(self, *limit))
        return ST_OUT_OF_MEMORY(error);
    fetch_early(self, &draft->program, *limit);
    return ST_OK;
}

st_status st_choose_swaps(st_pool *pool, const st_draft *draft, const st_target *target,
                          int64_t *limit, st_swaps *swaps, st_error *error) {
    st_pool scratch = {0};
    chooser self = {.scratch = &scratch};
    *swaps = (st_swaps){0};
    st_status status = choose(&self, draft, target, limit, error);
    for (int32_t i = 0; status == ST_OK && i < self.span_count; i++)
        if (self.spans[i].chosen && !ST_PUSH(pool, swaps, self.spans[i].swap))
            status = ST_OUT_OF_MEMORY(error);
    st_pool_release(&scratch);
    return status;
}
