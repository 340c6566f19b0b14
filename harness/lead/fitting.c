/* First drops what the runner declines, and then adds what saves memory and keeps the weights. */
#include "harness/lead/fitting.h"

#include "core/text/json.h"
#include "strategies/step/microbatch/microbatch.h"

#include <inttypes.h>

typedef struct {
    int64_t microbatches;
    bool solves, chunks_loss;
} way;

static int64_t planned(const st_single *single, const char *figure) {
    return st_json_integer_at(json_object_get(single->plan, "summary"), figure);
}

static st_status attempt(st_fitting *self, way how, st_ranks *ranks, st_error *error) {
    st_settings run = self->settings;
    run.command = ST_FOR_RUN;
    run.operand = NULL;
    json_t *file = NULL;
    if (self->file) {
        file = st_json_merge(json_object(), json_incref(self->file));
        if (!(file = st_json_put(file, "microbatches", json_integer(how.microbatches))))
            return ST_OUT_OF_MEMORY(error);
    } else {
        st_space_fix(&run.listed, ST_KNOB_MICROBATCHES, (double)how.microbatches);
    }
    if (how.solves)
        st_space_fix(&run.listed, ST_KNOB_CHECKPOINT, ST_CHECKPOINT_SOLVER);
    if (how.chunks_loss)
        st_space_fix(&run.listed, ST_KNOB_CHUNKED_LOSS, 1);
    st_single_release(&self->single);
    st_status status = st_single_run_file(&self->single, &run, file, ranks, error);
    json_decref(file);
    if (self->single.plan)
        self->parameters = planned(&self->single, "trained_parameters");
    return status;
}

static void note(st_fitting *self, json_t *sentence) {
    self->notes = st_json_append(self->notes, sentence);
}

/* The runner says why it declines, but not which knob is at fault. So we do without the
 * microbatches, without the solver, and without both, until it agrees. */
static st_status find_way(st_fitting *self, way *how, st_ranks *ranks, st_error *error) {
    enum { JOINED = 1 << 0, UNSOLVED = 1 << 1, WAYS = 4 };
    int allowed =
        (self->may_join && self->microbatches > 1 ? JOINED : 0) | (self->file ? 0 : UNSOLVED);
    st_error refusals[WAYS];
    for (int lacks = 0; lacks < WAYS; lacks++) {
        if (lacks & ~allowed)
            continue;
        *how = (way){lacks & JOINED ? 1 : self->microbatches,
                     .solves = !self->file && !(lacks & UNSOLVED)};
        st_status status = attempt(self, *how, ranks, error);
        if (status == ST_RULED_OUT) {
            refusals[lacks] = *error;
            continue;
        }
        if (lacks & JOINED)
            note(self, json_sprintf("microbatches=%" PRId64 ", which the runner declined: %s.",
                                    self->microbatches, refusals[lacks & ~JOINED].message));
        if (lacks & UNSOLVED)
            note(self, json_sprintf("Recomputing, which the runner declined: %s.",
                                    refusals[lacks & ~UNSOLVED].message));
        self->may_split &= !(lacks & JOINED);
        return status;
    }
    return ST_RULED_OUT;
}

/* Where a miss has left us. */
typedef struct {
    way how;
    int64_t bytes;
    st_status status;
} standing;

/* Tries another way, and takes it unless the runner declines it or it gets no lower. */
static bool try_lower(st_fitting *self, way next, standing *now, st_ranks *ranks, st_error *error) {
    st_miss miss = self->single.tuning.miss;
    st_error before = *error;
    st_status status = attempt(self, next, ranks, error);
    bool is_miss = status == ST_NO_FIT;
    bool is_taken = is_miss ? planned(&self->single, "planned_peak_bytes") < now->bytes
                            : status != ST_RULED_OUT;
    if (is_taken)
        *now = (standing){next, planned(&self->single, "planned_peak_bytes"), status};
    if (status == ST_RULED_OUT ||
        (is_miss && miss.smallest_bytes < self->single.tuning.miss.smallest_bytes)) {
        self->single.tuning.miss = miss;
        *error = before;
    }
    return is_taken;
}

static st_status go_lower(st_fitting *self, way first, st_ranks *ranks, st_error *error) {
    const st_survey *survey = self->single.survey;
    const st_miss *miss = &self->single.tuning.miss;
    if (self->file || !survey || miss->persistent_bytes > miss->budget_bytes)
        return ST_NO_FIT;
    int64_t batch = survey->setups->batch / self->settings.accumulate;
    standing now = {first, planned(&self->single, "planned_peak_bytes"), ST_NO_FIT};
    if (st_space_lists(&survey->workloads->capabilities->searched, ST_KNOB_CHUNKED_LOSS, 1))
        try_lower(self, (way){first.microbatches, first.solves, true}, &now, ranks, error);
    while (now.status == ST_NO_FIT && self->may_split) {
        way next = now.how;
        next.microbatches = st_more_microbatches(batch, next.microbatches);
        if (next.microbatches == 0 || !try_lower(self, next, &now, ranks, error))
            break;
    }
    if (now.status == ST_OK && now.how.microbatches > first.microbatches)
        note(self,
             json_sprintf("microbatches=%" PRId64 ": it takes %" PRId64 " to fit the budget, so "
                          "your loop must call applied.microbatches.",
                          first.microbatches, now.how.microbatches));
    return now.status;
}

st_status st_fitting_run(st_fitting *self, st_ranks *ranks, st_error *error) {
    way how = {0};
    st_status status = find_way(self, &how, ranks, error);
    if (status == ST_NO_FIT)
        status = go_lower(self, how, ranks, error);
    return self->notes ? status : ST_OUT_OF_MEMORY(error);
}
