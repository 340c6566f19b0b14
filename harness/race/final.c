/* The final is a randomised block design. In each block one rank times the finalists in turn, so
 * they are compared only under the same conditions. Blocks go on among those that are still close.
 */
#include "harness/race/state.h"

#include "core/base/hash.h"

#include <math.h>

/* It goes on while another finalist may be faster than the best, or while it is open whether an
 * invited one is slower at all, and may be by this much. */
static const double notable_gain = 0.04;

static const double turn_precision = 0.015;

/* In deviations: how far behind the heats may have left a finalist, and the final then find it. */
static const double finalist_margin = 3.5, surprise_margin = 3;

static void add_finalist(st_race *race, st_final *final, int32_t trial) {
    for (int32_t i = 0; i < final->finalists.count; i++)
        if (final->finalists.items[i].trial == trial)
            return;
    ST_RACE_PUSH(race, &final->finalists, (st_finalist){trial, .is_active = true});
}

static void choose_finalists(st_race *race, st_race_workload *workload) {
    st_numbers hopefuls = {0};
    for (int32_t budget = 0; budget < race->options.budget_count; budget++) {
        st_list_hopefuls(race, workload, budget, finalist_margin, &hopefuls);
        for (int32_t i = 0; i < hopefuls.count && i < ST_MAX_FINALISTS; i++)
            add_finalist(race, &workload->final, hopefuls.items[i]);
    }
    for (int32_t i = 0; workload->final.finalists.count > 0 && i < workload->trials.count; i++) {
        const st_race_trial_state *trial = st_trial_at(race, workload->trials.items[i]);
        if (trial->is_invited && trial->state != ST_FAILED_OUT)
            add_finalist(race, &workload->final, workload->trials.items[i]);
    }
}

/* A plan that settles slowly may still have been a little slow when that no longer showed. And one
 * that has had no heat may be like it. */
static void lengthen_warmups(const st_race *race, const st_final *final) {
    const st_finalist *finalists = final->finalists.items,
                      *end = finalists + final->finalists.count;
    int64_t longest = 0;
    for (const st_finalist *each = finalists; each < end; each++) {
        st_race_trial_state *trial = st_trial_at(race, each->trial);
        if (trial->is_slow_to_settle) {
            trial->warmup = (int64_t)fmin(ST_MOST_WARMUP, 2 * (double)trial->warmup);
            longest = trial->warmup > longest ? trial->warmup : longest;
        }
    }
    for (const st_finalist *each = finalists; each < end; each++)
        if (st_trial_at(race, each->trial)->visit_count == 0)
            st_trial_at(race, each->trial)->warmup = longest;
}

st_status st_race_begin_final(st_race *race, st_error *error) {
    race->in_final = true;
    for (int32_t w = 0; w < race->options.workload_count; w++) {
        st_race_workload *workload = &race->workloads[w];
        st_fit_workload(race, workload);
        choose_finalists(race, workload);
        lengthen_warmups(race, &workload->final);
        st_reopen_if_cold(race, workload);
        workload->is_open = workload->final.finalists.count > 0;
    }
    return race->is_out_of_memory ? ST_OUT_OF_MEMORY(error) : ST_OK;
}

static bool has_failed(const st_race *race, const st_finalist *finalist) {
    return st_trial_at(race, finalist->trial)->state == ST_FAILED_OUT;
}

static bool competes(const st_race *race, const st_finalist *finalist, int32_t budget) {
    const st_race_trial_state *trial = st_trial_at(race, finalist->trial);
    return trial->may_win && trial->budget <= budget && !has_failed(race, finalist);
}

/* The best so far under a budget, or NULL. */
static st_finalist *find_best(const st_race *race, const st_final *final, int32_t budget) {
    st_finalist *best = NULL;
    for (int32_t i = 0; i < final->finalists.count; i++) {
        st_finalist *each = &final->finalists.items[i];
        if (!competes(race, each, budget))
            continue;
        int64_t more_bytes = best && race->options.by_memory
                                 ? st_trial_at(race, each->trial)->peak_bytes -
                                       st_trial_at(race, best->trial)->peak_bytes
                                 : 0;
        if (!best || more_bytes < 0 || (more_bytes == 0 && each->effect < best->effect))
            best = each;
    }
    return best;
}

/* One that is far behind where the heats or the cost model put it gets twice the blocks. */
static bool surprises(const st_race *race, const st_final *final, const st_finalist *each,
                      const st_finalist *best) {
    const st_race_trial_state *trial = st_trial_at(race, each->trial),
                              *rival = st_trial_at(race, best->trial);
    bool is_new = trial->visit_count == 0;
    double expected = (is_new ? trial->predicted : trial->level) - rival->level;
    double variance =
        (is_new ? st_square(trial->doubt) : trial->variance) + rival->variance + final->variance;
    return final->finished < 2 * ST_LEAST_BLOCKS &&
           each->effect - best->effect - expected > surprise_margin * sqrt(variance);
}

static bool is_undecided(const st_race *race, const st_final *final, const st_finalist *each,
                         const st_finalist *best) {
    const st_race_trial_state *trial = st_trial_at(race, each->trial);
    if (each->counted < ST_LEAST_BLOCKS - 1 || best->counted < ST_LEAST_BLOCKS - 1)
        return true;
    double behind = each->effect - best->effect;
    if (surprises(race, final, each, best))
        return true;
    double reach = st_student_t(1.96, final->degrees) *
                   sqrt(final->variance * (1.0 / each->counted + 1.0 / best->counted));
    if (trial->may_win &&
        (!race->options.by_memory ||
         trial->peak_bytes == st_trial_at(race, best->trial)->peak_bytes) &&
        behind - reach < -st_indifference(&race->workloads[trial->workload]))
        return true;
    return trial->is_invited && fabs(behind) < reach && fabs(behind) + reach > notable_gain;
}

/* Decides who is in the next blocks. False if nobody is. */
static bool choose_active(st_race *race, st_race_workload *workload) {
    st_final *final = &workload->final;
    st_finalist *finalists = final->finalists.items, *end = finalists + final->finalists.count;
    bool any = false;
    st_fit_step_noise(race, workload);
    st_fit_blocks(race, workload);
    for (st_finalist *each = finalists; each < end; each++)
        each->is_active = false;
    for (st_finalist *each = finalists; each < end; each++) {
        st_finalist *best = find_best(race, final, st_trial_at(race, each->trial)->budget);
        if (best && best != each && !has_failed(race, each) &&
            is_undecided(race, final, each, best))
            any = each->is_active = best->is_active = true;
    }
    return any;
}

static bool wants_block(const st_race *race, const st_race_workload *workload) {
    const st_final *final = &workload->final;
    if (final->begun < ST_LEAST_BLOCKS)
        return true;
    if (race->options.final_steps > 0 || final->finished < ST_LEAST_BLOCKS ||
        final->begun >= (workload->is_thrifty ? 2 * ST_LEAST_BLOCKS : ST_MOST_BLOCKS))
        return false;
    for (int32_t i = 0; i < final->finalists.count; i++)
        if (final->finalists.items[i].is_active)
            return true;
    return false;
}

static void end_block(st_race *race, st_race_workload *workload) {
    st_final *final = &workload->final;
    if (++final->finished >= ST_LEAST_BLOCKS)
        choose_active(race, workload);
    workload->is_open = final->finished < final->begun || wants_block(race, workload);
}

/* Each block starts at random, lest the order fall in with bursts that come regularly, and every
 * other one runs backward. False if no turn is left. */
static bool find_turn(const st_race *race, const st_final *final, st_race_rank *own) {
    int32_t count = final->finalists.count;
    for (; own->turns_left > 0; own->turns_left--) {
        int32_t turn = own->block % 2 ? own->turns_left - 1 : count - own->turns_left;
        own->finalist = (turn + (int32_t)(st_hash_integer(0, own->block) >> 40)) % count;
        const st_finalist *finalist = &final->finalists.items[own->finalist];
        if (finalist->is_active && !has_failed(race, finalist))
            return true;
    }
    return false;
}

bool st_final_offer(st_race *race, st_race_workload *workload, int rank) {
    st_final *final = &workload->final;
    st_race_rank *own = &race->ranks[rank];
    while (own->turns_left > 0 || wants_block(race, workload)) {
        if (own->turns_left == 0 && !workload->lanes[rank].is_settled &&
            st_choose_pacer(race, workload)) {
            st_request_pace(race, workload, rank);
            return true;
        }
        if (own->turns_left == 0) {
            own->block = final->begun++;
            own->turns_left = final->finalists.count;
            final->ranks[own->block] = rank;
        }
        if (find_turn(race, final, own)) {
            int64_t asked = race->options.final_steps;
            own->role = ST_BLOCK;
            own->request = st_request_visit(race, final->finalists.items[own->finalist].trial,
                                            final->finalists.count > 1 ? turn_precision : INFINITY);
            if (asked > 0)
                own->request.steps = (asked + ST_LEAST_BLOCKS - 1) / ST_LEAST_BLOCKS;
            return true;
        }
        end_block(race, workload);
    }
    return false;
}

void st_take_turn(st_race *race, st_race_workload *workload, int rank, st_timing timing) {
    st_race_rank *own = &race->ranks[rank];
    st_finalist *finalist = &workload->final.finalists.items[own->finalist];
    st_race_trial_state *trial = st_trial_at(race, finalist->trial);
    finalist->timings[own->block] = timing;
    if (timing.steps > 0 &&
        isnan(trial->level)) { /* a first guess, in case the final goes no further */
        trial->level = timing.time - workload->usual_pace - workload->lanes[rank].excess;
        trial->variance = st_variance_of(workload, timing) + st_square(fmax(workload->wander, 0.1));
        trial->state = ST_TIMED;
        ST_RACE_PUSH(race, &workload->timed, finalist->trial);
    }
    if (--own->turns_left == 0)
        end_block(race, workload);
}
