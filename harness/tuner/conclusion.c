/* A plan that fits one budget fits every larger one. So it is timed under the smallest only, and
 * each budget inherits the winner of the next smaller, as a copy of its trial. */
#include "harness/tuner/conclusion.h"

#include "harness/tuner/baselines.h"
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
    tuner->miss =
        (st_miss){contest->budget_bytes,
                  nearest->row.planned_peak_bytes,
                  sampled ? 0 : bounded->row.lower_bound_bytes,
                  nearest->persistent_bytes,
                  nearest->key.candidate,
                  bounded->key.candidate,
                  true,
                  st_offers_sharding(tuner, nearest->key.setup) ? st_step_ranks(tuner) : 0};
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

/* With the winner of a contest's race. */
static bool ties(const st_tuner *tuner, const st_trial *trial, int32_t contest) {
    const st_trial *winner = trial->number_in_race >= 0 ? st_leader_of(tuner, contest) : NULL;
    return winner && st_race_ties(tuner->race, trial->number_in_race, winner->number_in_race);
}

static st_status inherit(st_tuner *tuner, int32_t number, st_error *error) {
    st_contest *contest = &tuner->contests.items[number];
    const st_trial *source = st_winner_of(tuner, contest->smaller);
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
    row.tied = ties(tuner, st_source_of(source), number);
    row.message = st_pool_format(&tuner->pool, "timed as trial %lld, under a smaller budget",
                                 (long long)row.duplicate_of);
    copy->row = row;
    copy->original = st_source_of(source);
    copy->key = source->key; /* nothing is looked up any more */
    copy->plan = source->plan ? strdup(source->plan) : NULL;
    if (!row.message || (source->plan && !copy->plan) ||
        !ST_PUSH(&tuner->pool, &contest->trials, copy))
        return ST_OUT_OF_MEMORY(error);
    return st_record_trial(tuner, copy, error);
}

static st_status conclude_trial(st_tuner *tuner, st_trial *trial, st_error *error) {
    bool races = trial->number_in_race >= 0;
    st_standing standing =
        races ? st_race_standing(tuner->race, trial->number_in_race) : (st_standing){0};
    if (trial->progress == ST_KNOWN && trial->left_over && !tuner->was_cut_short) {
        trial->row = *trial->left_over;
        trial->row.message = "the resumed search went another way";
        return st_record_trial(tuner, trial, error);
    }
    if (trial->progress < ST_PLANNED && !trial->ran)
        return ST_OK;
    if (st_is_untimed(trial))
        ST_TRY(standing.passed_over
                   ? st_rule_out(tuner, trial, ST_STATUS_SKIPPED, error,
                                 "predicted to take %.3g ms a step, too slow to win",
                                 standing.predicted_ms)
                   : st_rule_out(tuner, trial, ST_STATUS_SKIPPED, error, ST_TIME_LIMIT_MESSAGE));
    trial->row.finalist = standing.finalist;
    trial->row.tied = ties(tuner, trial, trial->key.contest);
    return !trial->recorded || races ? st_record_trial(tuner, trial, error) : ST_OK;
}

/* Candidates that were never planned have no rows. One of them gets a row that says why, so that a
 * budget without a winner is not taken to be out of reach. */
static st_status note_untried(st_tuner *tuner, int32_t contest, st_error *error) {
    const st_trials *trials = &tuner->contests.items[contest].trials;
    st_trial *untried = NULL;
    for (int32_t i = 0; !untried && i < trials->count; i++)
        if (trials->items[i]->progress == ST_PROPOSED && !trials->items[i]->ran)
            untried = trials->items[i];
    const char *why = untried ? ST_TIME_LIMIT_MESSAGE : ST_SAMPLED_MESSAGE;
    if (!untried && st_samples_space(tuner, contest) && !st_leader_of(tuner, contest))
        ST_TRY(st_propose_unsampled(tuner, contest, &untried, error));
    if (!untried)
        return ST_OK;
    untried->progress = ST_PLANNED;
    return st_rule_out(tuner, untried, ST_STATUS_SKIPPED, error, "%s", why);
}

st_status st_conclude(st_tuner *tuner, st_error *error) {
    if (!tuner->has_admitted && !tuner->has_result && !tuner->was_cut_short)
        ST_TRY(explain_nothing_to_time(tuner, error));
    if (tuner->was_cut_short) /* what is proposed now was left untried */
        ST_TRY(st_choose_wave(tuner, error));
    if (tuner->race)
        ST_TRY(st_race_conclude(tuner->race, error));
    for (int32_t c = 0; c < tuner->contests.count; c++)
        ST_TRY(note_untried(tuner, c, error));
    for (int32_t i = 0; i < tuner->trials.count; i++)
        ST_TRY(conclude_trial(tuner, tuner->trials.items[i], error));
    for (int32_t i = 0; i < tuner->unlisted.count; i++)
        ST_TRY(st_record_trial(tuner, tuner->unlisted.items[i], error));
    for (int32_t level = 1; level < tuner->levels; level++)
        for (int32_t c = 0; c < tuner->contests.count; c++)
            if (tuner->contests.items[c].level == level)
                ST_TRY(inherit(tuner, c, error));
    return st_record_baselines(tuner, error);
}
