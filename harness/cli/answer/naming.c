/* A plan goes by its runner's description, or else by its knobs. Either way, a knob that made no
 * difference stays out of the name. */
#include "harness/cli/answer/naming.h"

#include "core/text/json_io.h"
#include "strategies/description.h"

#include <math.h>
#include <string.h>

bool st_read_candidate(st_writer *self, const char *json, st_candidate *candidate) {
    json_t *knobs = NULL;
    self->out_of_memory |= !st_json_parse(json, &knobs);
    bool known = st_candidate_from_json(knobs, candidate, &(st_error){0}) == ST_OK;
    json_decref(knobs);
    return known;
}

/* An outside runner need not count what it recomputes, so its 0 says nothing. */
static const char *name_by_knobs(st_writer *self, const st_candidate *candidate,
                                 int64_t swapped_bytes, double recomputed_flops) {
    st_plan_outline outline = {*candidate, swapped_bytes, self->runner ? NAN : recomputed_flops,
                               .names_mem_opt = self->runner && !st_ran_in_pytorch(self)};
    return st_phrase(self, "%s", st_describe_outline(&outline).text);
}

/* Whether the trial shows that the winner's other knobs made no difference: it has them at their
 * defaults, and the same program. Or they are only rewrites and a mem_opt, and it is as fast. */
static bool is_plainer_twin(st_writer *self, const st_trial_row *trial, const st_candidate *winner,
                            st_candidate *twin) {
    const st_trial_row *best = self->answer->point.best;
    bool is_same = st_original_of(trial) == st_original_of(best);
    if (!(is_same || trial->tied) || !st_read_candidate(self, trial->candidate, twin))
        return false;
    const st_candidate usual = st_candidate_default();
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++) {
        bool may_go =
            is_same || st_knob_class_of(knob) == ST_CLASS_REWRITE ||
            (knob == ST_KNOB_MEM_OPT && trial->planned_peak_bytes == best->planned_peak_bytes);
        if (twin->values[knob] != winner->values[knob] &&
            !(may_go && twin->values[knob] == usual.values[knob]))
            return false;
    }
    return true;
}

/* Another program's description may only leave something out. */
static bool may_stand_for(const st_trial_row *twin, const st_trial_row *best,
                          const char *description) {
    size_t length = strlen(twin->description);
    return length > 0 && length < strlen(description) &&
           (st_original_of(twin) == st_original_of(best) ||
            (strncmp(twin->description, description, length) == 0 && description[length] == ','));
}

const char *st_name_winner(st_writer *self, const st_answer_of_budget *previous) {
    const st_curve_point *point = &self->answer->point;
    const st_trial_row *best = point->best;
    if (previous && previous->point.best &&
        st_original_of(previous->point.best) == st_original_of(best))
        return previous->plan;
    const char *description = best->description;
    st_candidate plainest, winner, twin;
    if (!st_read_candidate(self, best->candidate, &winner))
        return st_phrase(self, "%s", *description ? description : best->candidate);
    plainest = winner;
    for (const st_trial_row *trial = point->trials; trial < point->trials + point->count; trial++) {
        if (is_plainer_twin(self, trial, &winner, &twin) && may_stand_for(trial, best, description))
            description = trial->description;
        if (is_plainer_twin(self, trial, &plainest, &twin))
            plainest = twin;
    }
    return *description
               ? st_phrase(self, "%s", description)
               : name_by_knobs(self, &plainest, best->swapped_bytes, best->recomputed_flops);
}

const char *st_name_baseline(st_writer *self, const st_baseline_row *baseline) {
    st_candidate candidate;
    if (*baseline->description)
        return st_phrase(self, "%s", baseline->description);
    if (!st_read_candidate(self, baseline->candidate, &candidate))
        return st_phrase(self, "%s", baseline->candidate);
    const st_trial_row *trial = st_results_find_trial(self->results, baseline->trial);
    return name_by_knobs(self, &candidate, trial ? trial->swapped_bytes : 0,
                         trial ? trial->recomputed_flops : NAN);
}
