/* A race compares a baseline with the winner in its final. Exhaustive search has one visit to each.
 */
#include "harness/tuner/baselines.h"

#include "harness/tuner/record.h"
#include "harness/tuner/winner.h"

#include <math.h>

static double reach_of(const st_trial_row *row) {
    return log(row->step_ms_high / row->step_ms_low) / 2;
}

/* Of the work in their steps. */
static double work_ratio(const st_trial *trial, const st_trial *winner) {
    return fmax(1, (double)trial->row.batch) / fmax(1, (double)winner->row.batch);
}

static st_estimate ratio_of(const st_tuner *tuner, const st_trial *timed, const st_trial *winner) {
    if (timed == winner)
        return (st_estimate){1, 1, 1};
    if (timed->number_in_race >= 0 && winner->number_in_race >= 0)
        return st_race_ratio(tuner->race, timed->number_in_race, winner->number_in_race);
    double ratio = timed->row.step_ms / winner->row.step_ms / work_ratio(timed, winner);
    double reach = exp(hypot(reach_of(&timed->row), reach_of(&winner->row)));
    return (st_estimate){ratio, ratio / reach, ratio * reach};
}

static st_status record_baseline(st_tuner *tuner, const st_contest *contest, st_baseline_kind kind,
                                 const st_trial *trial, const st_trial *winner, st_error *error) {
    const st_trial *source = st_source_of(trial);
    bool is_untimed = st_is_untimed(source);
    st_baseline_row row;
    st_row_clear(&st_baseline_table, &row);
    row.workload = trial->row.workload;
    row.budget_bytes = contest->budget_bytes;
    row.kind = st_baseline_names[kind];
    row.description = trial->row.description;
    row.trial = source->row.id;
    row.batch = trial->row.batch;
    row.status = is_untimed ? ST_STATUS_SKIPPED : source->row.status;
    row.message = is_untimed                   ? ST_TIME_LIMIT_MESSAGE
                  : row.status == ST_STATUS_OK ? ""
                                               : source->row.message;
    row.planned_peak_bytes = trial->row.planned_peak_bytes;
    if (!st_surveyed(tuner, trial->key.setup)->capabilities->has_arena)
        row.measured_peak_bytes = source->row.measured_peak_bytes;
    row.predicted_ratio =
        trial->row.predicted_ms / winner->row.predicted_ms / work_ratio(trial, winner);
    if (source->progress < ST_PLANNED) /* it has no row to point to */
        row.trial = -1;
    if (row.status == ST_STATUS_OK) {
        st_estimate ratio = ratio_of(tuner, source, winner);
        row.step_ms = source->row.step_ms;
        row.ratio = ratio.median;
        row.ratio_low = ratio.low;
        row.ratio_high = ratio.high;
    }
    row.candidate = st_spell_candidate(&tuner->pool, tuner, trial);
    const st_tuner_listener *listener = &tuner->options.listener;
    return row.candidate ? listener->compared(listener->context, &row, error)
                         : ST_OUT_OF_MEMORY(error);
}

/* NULL if the contest has none of that kind. */
static const st_trial *baseline_of(const st_tuner *tuner, const st_contest *contest,
                                   st_baseline_kind kind, const st_trial *winner) {
    const st_trial *trial = contest->baselines[kind];
    if (kind == ST_BASELINE_NO_BUDGET && contest->is_unbound)
        return winner;
    if (kind != ST_BASELINE_MORE_MEMORY || tuner->settings->objective == ST_OBJECTIVE_MEMORY)
        return trial;
    if (contest->larger >= 0)
        trial = st_winner_of(tuner, contest->larger);
    return trial && st_held_bytes(tuner, trial) > contest->budget_bytes ? trial : NULL;
}

st_status st_record_baselines(st_tuner *tuner, st_error *error) {
    for (int32_t c = 0; tuner->options.listener.compared && c < tuner->contests.count; c++) {
        const st_contest *contest = &tuner->contests.items[c];
        const st_trial *winner = st_winner_of(tuner, c);
        for (st_baseline_kind kind = 0; winner && kind < ST_BASELINE_COUNT; kind++) {
            const st_trial *trial = baseline_of(tuner, contest, kind, winner);
            if (trial)
                ST_TRY(record_baseline(tuner, contest, kind, trial, st_source_of(winner), error));
        }
    }
    return ST_OK;
}
