/* Microbatches that the user did not list are held in reserve. Where nothing else fits, more and
 * more of them are planned, until something does. Reserves are listed after all other entrants, so
 * that a trial's id is the same in every attempt. */
#include "harness/tuner/stage.h"
#include "strategies/step/microbatch/microbatch.h"

/* Of the knobs that keep the model, only the two that save most are varied. */
static bool has_reserves(const st_candidate *candidate, const st_candidate *first) {
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (knob != ST_KNOB_CHECKPOINT && knob != ST_KNOB_OPTIMIZER_IN_BACKWARD &&
            !st_knob_is_lossy(knob) && candidate->values[knob] != first->values[knob])
            return false;
    return true;
}

/* The count that an entrant gets at that call for reserves, or 0 if its batch allows no more. */
static int64_t microbatches_at(const st_entrant *entrant, int32_t call) {
    int64_t count = 1;
    for (int32_t i = 0; i < call && count > 0; i++)
        count = st_more_microbatches(entrant->row.batch, count);
    return count;
}

/* They keep the search's order, in which the solver looks for a candidate's plain twin. */
static bool add_reserves(st_tuner *tuner, const st_contest_entry *contest, int32_t call) {
    st_candidate first = tuner->entrants.items[contest->first].candidate;
    for (int32_t i = 0; i < contest->count && tuner->entrants.count < ST_MAX_TRIALS; i++) {
        st_entrant entrant = tuner->entrants.items[contest->first + i];
        int64_t count = microbatches_at(&entrant, call);
        const st_offer *offer = tuner->survey.setups[entrant.setup].offer;
        if (count == 0 || !has_reserves(&entrant.candidate, &first) ||
            (offer && !st_offer_allows(offer, ST_KNOB_MICROBATCHES, (double)count)))
            continue;
        entrant.reserve = call;
        entrant.row.id = tuner->entrants.count;
        entrant.candidate.values[ST_KNOB_MICROBATCHES] = (double)count;
        if (!ST_PUSH(&tuner->pool, &tuner->entrants, entrant))
            return false;
    }
    return true;
}

st_status st_list_reserves(st_tuner *tuner, st_error *error) {
    for (int32_t c = 0; c < tuner->contests.count; c++) {
        st_contest_entry *contest = &tuner->contests.items[c];
        bool wanted = contest->workload->space->counts[ST_KNOB_MICROBATCHES] == 0;
        contest->first_reserve = tuner->entrants.count;
        for (int32_t call = 1; wanted; call++) {
            int32_t before = tuner->entrants.count;
            if (!add_reserves(tuner, contest, call))
                return ST_OUT_OF_MEMORY(error);
            wanted = tuner->entrants.count > before;
        }
        contest->reserve_count = tuner->entrants.count - contest->first_reserve;
    }
    return ST_OK;
}

/* Whether all that are in the search were planned, and only the budget keeps some from running. */
static bool all_miss(const st_tuner *tuner, const st_contest_entry *contest) {
    bool misses = false;
    for (int32_t i = 0; i < st_member_count(contest); i++) {
        const st_entrant *each = &tuner->entrants.items[st_member(contest, i)];
        if (each->reserve > 0 || (each->is_spare && !each->is_reseeded))
            continue;
        if (each->row.status == ST_STATUS_DUPLICATE) /* its twin may have missed when it ran */
            each = &tuner->entrants.items[each->row.duplicate_of];
        if (each->row.status != ST_STATUS_OVER_BUDGET && each->row.status != ST_STATUS_SKIPPED)
            return false;
        misses |= each->row.status == ST_STATUS_OVER_BUDGET;
    }
    return misses;
}

st_status st_call_reserves(st_tuner *tuner, st_error *error) {
    for (int32_t c = 0; c < tuner->contests.count; c++) {
        const st_contest_entry *contest = &tuner->contests.items[c];
        st_entrant *reserves = tuner->entrants.items + contest->first_reserve;
        if (!all_miss(tuner, contest))
            continue;
        for (st_entrant *each = reserves; each < reserves + contest->reserve_count; each++) {
            if (each->reserve == 0 || --each->reserve > 0)
                continue;
            each->progress = ST_TO_PLAN;
            if (!ST_PUSH(&tuner->pool, &tuner->wave, (int32_t)each->row.id))
                return ST_OUT_OF_MEMORY(error);
        }
    }
    return ST_OK;
}
