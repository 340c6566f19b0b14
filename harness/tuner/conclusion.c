/* A plan that fits one budget fits every larger one. So it is timed under the smallest only, and
 * each budget inherits the winner of the next smaller, as a copy of its trial. */
#include "harness/tuner/conclusion.h"

#include "harness/tuner/proposers/proposers.h"
#include "harness/tuner/record.h"
#include "harness/tuner/trials.h"

#include <string.h>

static st_status explain_miss(st_tuner *tuner, const st_trial *nearest, st_error *error) {
    const st_contest *contest = &tuner->contests.items[nearest->key.contest];
    const st_trial *bounded = nearest;
    for (int32_t i = 0; i < contest->trials.count; i++) {
        const st_trial *each = contest->trials.items[i];
        if (each->row.status == ST_STATUS_OVER_BUDGET &&
            each->row.lower_bound_bytes < bounded->row.lower_bound_bytes)
            bounded = each;
    }
    bool sampled = st_samples_space(tuner, nearest->key.contest); /* so no bound holds for all */
    tuner->miss = (st_miss){contest->budget_bytes,
                            nearest->row.planned_peak_bytes,
                            sampled ? 0 : bounded->row.lower_bound_bytes,
                            nearest->persistent_bytes,
                            nearest->key.candidate,
                            bounded->key.candidate,
                            true};
    st_error_set(error, ST_NO_FIT, "no plan fits in %s; the smallest needs %s",
                 st_format_bytes(contest->budget_bytes).text,
                 st_format_bytes_up(nearest->row.planned_peak_bytes).text);
    st_miss_explain(&tuner->miss, error);
    if (sampled)
        st_error_set(error, ST_NO_FIT,
                     "%s; that is of the %d candidates that the race came to, and --search "
                     "exhaustive plans all",
                     error->message, contest->trials.count);
    if (tuner->options.workloads->list.count > 1)
        st_error_locate(error, "%s", nearest->row.workload);
    return ST_NO_FIT;
}

/* Where planning crashed, neither the budget nor the knobs are known to be to blame, and the
 * results say what happened. */
static st_status explain_nothing_to_time(st_tuner *tuner, st_error *error) {
    const st_trial *nearest = NULL;
    for (int32_t i = 0; i < tuner->trials.count; i++) {
        const st_trial *trial = tuner->trials.items[i];
        const st_trial_row *row = &trial->row;
        if (trial->progress < ST_PLANNED || row->status == ST_STATUS_SKIPPED)
            continue;
        if (row->status != ST_STATUS_OVER_BUDGET)
            return ST_OK;
        if (!nearest || row->planned_peak_bytes - row->budget_bytes <
                            nearest->row.planned_peak_bytes - nearest->row.budget_bytes)
            nearest = trial;
    }
    return nearest ? explain_miss(tuner, nearest, error)
                   : ST_FAIL(error, ST_BAD_INPUT, "%s",
                             tuner->contests.items->trials.items[0]->row.message);
}

/* As the results will judge it, so far; or NULL. */
static st_status find_winner(const st_tuner *tuner, const st_contest *contest,
                             const st_trial **winner, st_error *error) {
    st_results judged = {.run.objective = st_objective_names[tuner->settings->objective]};
    bool ok = true;
    for (int32_t i = 0; ok && i < contest->trials.count; i++) {
        st_trial_row row = contest->trials.items[i]->row;
        row.attempt = i; /* to find it again */
        if (contest->trials.items[i]->recorded && row.status == ST_STATUS_OK)
            ok = ST_PUSH(&judged.pool, &judged.trials, row);
    }
    st_results_judge(&judged);
    *winner = NULL;
    for (int32_t i = 0; i < judged.trials.count; i++)
        if (judged.trials.items[i].best)
            *winner = contest->trials.items[judged.trials.items[i].attempt];
    st_results_release(&judged);
    return ok ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status inherit(st_tuner *tuner, int32_t number, st_error *error) {
    st_contest *contest = &tuner->contests.items[number];
    const st_trial *source, *own;
    ST_TRY(find_winner(tuner, &tuner->contests.items[contest->smaller], &source, error));
    ST_TRY(find_winner(tuner, contest, &own, error));
    if (!source)
        return ST_OK;
    if (!contest->inherited)
        ST_TRY(st_trial_create(tuner, &(st_trial_key){number, source->key.setup, ST_NO_CANDIDATE},
                               -1, &contest->inherited, error));
    st_trial *copy = contest->inherited;
    st_trial_row row = source->row;
    row.id = copy->row.id;
    row.budget_bytes = contest->budget_bytes;
    row.duplicate_of = row.duplicate_of >= 0 ? row.duplicate_of : source->row.id;
    row.rank = row.attempt = -1;
    row.tied = false;
    row.finalist = own && own->row.finalist; /* so that time decides */
    row.message = st_pool_format(&tuner->pool, "timed as trial %lld, under a smaller budget",
                                 (long long)row.duplicate_of);
    copy->row = row;
    copy->key = source->key; /* nothing is looked up any more */
    copy->plan = source->plan ? strdup(source->plan) : NULL;
    if (!row.message || (source->plan && !copy->plan) ||
        !ST_PUSH(&tuner->pool, &contest->trials, copy))
        return ST_OUT_OF_MEMORY(error);
    return st_record_trial(tuner, copy, error);
}

static st_status conclude_trial(st_tuner *tuner, st_trial *trial, bool out_of_time,
                                st_error *error) {
    bool races = trial->number_in_race >= 0;
    st_standing standing =
        races ? st_race_standing(tuner->race, trial->number_in_race) : (st_standing){0};
    if (!trial->ran && trial->row.status == ST_STATUS_OK) {
        tuner->was_cut_short |= out_of_time && !standing.passed_over;
        if (trial->progress < ST_PLANNED)
            return ST_OK;
        ST_TRY(
            standing.passed_over
                ? st_rule_out(tuner, trial, ST_STATUS_SKIPPED, error,
                              "predicted to take %.3g ms a step, too slow to win",
                              standing.predicted_ms)
                : st_rule_out(tuner, trial, ST_STATUS_SKIPPED, error,
                              out_of_time ? ST_TIME_LIMIT_MESSAGE : "the search went another way"));
    }
    trial->row.finalist = standing.finalist;
    trial->row.tied = standing.tied;
    return !trial->recorded || races ? st_record_trial(tuner, trial, error) : ST_OK;
}

st_status st_conclude(st_tuner *tuner, bool out_of_time, st_error *error) {
    if (!tuner->has_admitted && !tuner->has_result)
        ST_TRY(explain_nothing_to_time(tuner, error));
    if (out_of_time && tuner->wave.count == 0) /* what is proposed now was left untried */
        ST_TRY(st_choose_wave(tuner, error));
    if (tuner->race)
        ST_TRY(st_race_conclude(tuner->race, error));
    for (int32_t i = 0; i < tuner->trials.count; i++)
        if (tuner->trials.items[i]->progress != ST_KNOWN)
            ST_TRY(conclude_trial(tuner, tuner->trials.items[i], out_of_time, error));
    tuner->was_cut_short |= out_of_time && tuner->wave.count > 0;
    for (int32_t level = 1; level < tuner->levels; level++)
        for (int32_t c = 0; c < tuner->contests.count; c++)
            if (tuner->contests.items[c].level == level)
                ST_TRY(inherit(tuner, c, error));
    return ST_OK;
}
