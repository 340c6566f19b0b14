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
                               .names_mem_opt =
                                   self->runner && strcmp(self->runner, "pytorch") != 0};
    return st_phrase(self, "%s", st_describe_outline(&outline).text);
}

static int64_t original_of(const st_trial_row *trial) {
    return trial->duplicate_of >= 0 ? trial->duplicate_of : trial->id;
}

/* Puts back to its default each knob without which the winner has the same program, or as fast a
 * one in the same memory. Precision and the lossy knobs matter even then. */
static void forget_idle_knobs(st_writer *self, st_candidate *winner) {
    const st_curve_point *point = &self->answer->point;
    const st_candidate usual = st_candidate_default();
    for (const st_trial_row *trial = point->trials; trial < point->trials + point->count; trial++) {
        bool is_same = original_of(trial) == original_of(point->best);
        bool is_as_good =
            trial->tied && trial->planned_peak_bytes == point->best->planned_peak_bytes;
        st_candidate other;
        if (!(is_same || is_as_good) || !st_read_candidate(self, trial->candidate, &other))
            continue;
        bool is_plainer = true;
        for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++) {
            bool may_go =
                is_same || knob == ST_KNOB_MEM_OPT || st_knob_class_of(knob) == ST_CLASS_REWRITE;
            is_plainer &= other.values[knob] == winner->values[knob] ||
                          (may_go && other.values[knob] == usual.values[knob]);
        }
        if (is_plainer)
            *winner = other;
    }
}

/* Of the trials with the winner's program, one that leaves a needless knob alone has the shortest.
 */
static const char *shortest_description(const st_curve_point *point) {
    const char *shortest = point->best->description;
    for (const st_trial_row *trial = point->trials; trial < point->trials + point->count; trial++)
        if (original_of(trial) == original_of(point->best) && *trial->description &&
            strlen(trial->description) < strlen(shortest))
            shortest = trial->description;
    return shortest;
}

const char *st_name_winner(st_writer *self) {
    const st_trial_row *best = self->answer->point.best;
    st_candidate candidate;
    if (*best->description)
        return st_phrase(self, "%s", shortest_description(&self->answer->point));
    if (!st_read_candidate(self, best->candidate, &candidate))
        return st_phrase(self, "%s", best->candidate);
    forget_idle_knobs(self, &candidate);
    return name_by_knobs(self, &candidate, best->swapped_bytes, best->recomputed_flops);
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
