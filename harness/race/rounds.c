/* The heats, which time each trial briefly, and the rounds after them, which each time half as many
 * again (Karnin, Koren and Somekh, 2013), and only those that may still win. */
#include "harness/protocol/protocol.h"
#include "harness/race/state.h"

#include <math.h>
#include <stdlib.h>

/* How many deviations behind a trial must be: to be passed over unseen, cut short, or dropped. */
static const double passing_margin = 2.5, cutting_margin = 3, dropping_margin = 3.5;

/* Below this, a whole visit is so cheap, and one step so noisy, that none is cut short. */
static const double least_cut_ms = 20;

/* The heats or a round may take this long, the final twice that; or this share of all so far. */
static const double patience_ms = 8e3, patience_share = 0.25;

static const st_race_trial_state *trial_at(const st_race *race, int32_t number) {
    return &race->trials.items[number];
}

static double expected_ms(const st_race *race, int32_t number) {
    const st_race_trial_state *trial = trial_at(race, number);
    return trial->is.work * exp(trial->state == ST_TIMED ? trial->estimate : trial->predicted);
}

static bool is_slow(const st_race *race, int32_t number) {
    return expected_ms(race, number) >= ST_SLOW_STEP_MS;
}

int64_t st_steps_for(const st_race *race, int32_t trial, double ms, int64_t least, int64_t most) {
    return (int64_t)fmin((double)most, fmax((double)least, ceil(ms / expected_ms(race, trial))));
}

int64_t st_affordable_steps(const st_race *race, int32_t trial, int32_t visits, int64_t steps) {
    const st_race_contest *contest = &race->contests[trial_at(race, trial)->is.contest];
    double allowed_ms = fmax((race->in_final ? 2 : 1) * patience_ms * race->options.rank_count,
                             patience_share * contest->spent_ms);
    return (int64_t)fmin((double)steps,
                         fmax(1, round(allowed_ms / visits / expected_ms(race, trial))));
}

/* A first visit's warm-up, if it has one, is also the step whose gradients are checked. */
st_visit_request st_request_visit(const st_race *race, int32_t trial, int64_t steps) {
    int64_t warmup = !is_slow(race, trial);
    return (st_visit_request){trial, race->options.warmup >= 0 ? race->options.warmup : warmup,
                              steps, 0};
}

static int by_standing(const void *left, const void *right, void *context) {
    const st_race *race = context;
    const st_race_trial_state *a = trial_at(race, *(const int32_t *)left);
    const st_race_trial_state *b = trial_at(race, *(const int32_t *)right);
    if (race->options.by_memory && a->is.peak_bytes != b->is.peak_bytes)
        return a->is.peak_bytes < b->is.peak_bytes ? -1 : 1;
    double first = a->state == ST_TIMED ? a->estimate : a->predicted;
    double second = b->state == ST_TIMED ? b->estimate : b->predicted;
    return first != second ? (first < second ? -1 : 1) : (a < b ? -1 : a > b);
}

static int best_last(const void *left, const void *right, void *context) {
    return by_standing(right, left, context);
}

static bool is_in_the_running(const st_race_trial_state *trial) {
    return trial->state == ST_TIMED && trial->is.may_win;
}

int32_t st_race_leader(const st_race *race, int32_t contest) {
    const st_numbers *trials = &race->contests[contest].trials;
    int32_t leader = -1;
    for (int32_t i = 0; i < trials->count; i++)
        if (is_in_the_running(trial_at(race, trials->items[i])) &&
            (leader < 0 || by_standing(&trials->items[i], &leader, (void *)race) < 0))
            leader = trials->items[i];
    return leader;
}

bool st_list_hopefuls(st_race *race, const st_race_contest *contest, int32_t most,
                      st_numbers *hopefuls) {
    int32_t leader = st_race_leader(race, (int32_t)(contest - race->contests));
    hopefuls->count = 0;
    for (int32_t i = 0; leader >= 0 && i < contest->trials.count; i++) {
        const st_race_trial_state *trial = trial_at(race, contest->trials.items[i]);
        const st_race_trial_state *best = trial_at(race, leader);
        if (is_in_the_running(trial) &&
            (!race->options.by_memory || trial->is.peak_bytes == best->is.peak_bytes) &&
            trial->estimate - best->estimate <=
                dropping_margin * sqrt(trial->variance + best->variance) &&
            !ST_PUSH(&race->pool, hopefuls, contest->trials.items[i]))
            return false;
    }
    if (hopefuls->count > 0)
        qsort_r(hopefuls->items, (size_t)hopefuls->count, sizeof(int32_t), by_standing, race);
    hopefuls->count = hopefuls->count < most ? hopefuls->count : most;
    return true;
}

/* The fastest that needs no more memory. Only losing to that keeps a trial off the Pareto front. */
static const st_race_trial_state *rival_of(const st_race *race, const st_race_contest *contest,
                                           const st_race_trial_state *trial) {
    const st_race_trial_state *rival = NULL;
    for (int32_t i = 0; trial->is.may_win && i < contest->trials.count; i++) {
        const st_race_trial_state *other = trial_at(race, contest->trials.items[i]);
        if (is_in_the_running(other) && other->is.peak_bytes <= trial->is.peak_bytes &&
            (!rival || other->estimate < rival->estimate))
            rival = other;
    }
    return rival;
}

/* False if the cost model rules the trial out. */
static bool request_heat(st_race *race, const st_race_contest *contest, int32_t number, int rank) {
    enum { LEAST_TIMED_TO_PASS_OVER = 3, SMALL_FIELD = 32 };
    st_race_trial_state *trial = &race->trials.items[number];
    const st_race_trial_state *rival = rival_of(race, contest, trial);
    if (rival && !trial->is.unpredicted && contest->timed >= LEAST_TIMED_TO_PASS_OVER &&
        trial->predicted - rival->estimate >
            passing_margin * contest->model_error * sqrt(1 + trial->leverage)) {
        trial->state = ST_PASSED_OVER;
        return false;
    }
    st_visit_request *request = &race->ranks[rank].request;
    int64_t steps = st_steps_for(race, number, 100, 2, 10);
    /* The anchor's steps show the noise. In a large field, single steps would drop the best. */
    if (race->anchor >= 0 && is_slow(race, number) && contest->trials.count <= SMALL_FIELD)
        steps = st_affordable_steps(race, number, contest->trials.count, steps);
    *request = st_request_visit(race, number, steps);
    trial->state = ST_STARTED;
    if (rival) {
        double margin = cutting_margin * sqrt(st_race_noise(race) + rival->variance);
        double cutoff = trial->is.work * exp(rival->estimate + st_rank_effect(race, rank) + margin);
        request->cutoff_ms = cutoff >= least_cut_ms ? cutoff : 0;
    }
    return true;
}

/* Every rank first times one and the same trial, which shows how the ranks differ. */
static bool request_anchor(st_race *race, int rank) {
    st_rank_pace *pace = &race->ranks[rank];
    if (pace->anchored || race->anchor < 0 || trial_at(race, race->anchor)->state == ST_FAILED_OUT)
        return false;
    pace->request =
        st_request_visit(race, race->anchor, st_steps_for(race, race->anchor, 100, 2, 10));
    pace->round = 0;
    return pace->anchored = true;
}

static st_visit_request request_round(const st_race *race, const st_race_contest *contest,
                                      int32_t number) {
    int64_t steps = st_steps_for(race, number, 200, contest->round_steps, 20);
    return st_request_visit(race, number,
                            st_affordable_steps(race, number, contest->round_size, steps));
}

bool st_heats_offer(st_race *race, st_race_contest *contest, int rank) {
    st_rank_pace *pace = &race->ranks[rank];
    if (race->hurried && contest->timed + contest->running > 0)
        contest->queue.count = 0;
    if (contest->queue.count > 0 && request_anchor(race, rank))
        return true;
    while (contest->queue.count > 0) {
        int32_t number = contest->queue.items[--contest->queue.count];
        pace->round = contest->round;
        if (contest->round > 0)
            pace->request = request_round(race, contest, number);
        else if (!request_heat(race, contest, number, rank))
            continue;
        race->anchor = race->anchor < 0 ? number : race->anchor;
        return pace->anchored = true;
    }
    return false;
}

/* Few if they are few, and far fewer than all if they are many. Where steps are slow, a handful of
 * newcomers get no round: the best of them meet the leaders in the final. */
static int32_t size_of_first_round(const st_race *race, const st_race_contest *contest) {
    int32_t leader = st_race_leader(race, (int32_t)(contest - race->contests));
    double least = leader >= 0 && is_slow(race, leader) ? 0 : 2 * ST_MAX_FINALISTS;
    return (int32_t)fmax(least, fmin(contest->round_size / 2.0, 2.5 * sqrt(contest->round_size)));
}

static bool begin_round(st_race *race, st_race_contest *contest) {
    int32_t most =
        contest->round == 0 ? size_of_first_round(race, contest) : contest->round_size / 2;
    contest->round_steps = contest->round == 0 ? 2 : contest->round_steps + 2;
    if (!st_list_hopefuls(race, contest, most, &contest->queue))
        return false;
    contest->round_size = contest->queue.count;
    contest->is_open = contest->queue.count > ST_MAX_FINALISTS && !race->hurried;
    if (!contest->is_open) {
        contest->queue.count = 0;
        return true;
    }
    contest->round = contest->shifts.count;
    contest->first_visit_of_round = contest->visits.count;
    return ST_PUSH(&race->pool, &contest->shifts, 0);
}

/* Refitting takes time in proportion to the visits, so it waits until they have grown by a tenth.
 */
st_status st_heats_advance(st_race *race, st_race_contest *contest, st_error *error) {
    bool over = contest->is_open && contest->queue.count == 0 && contest->running == 0;
    bool due = contest->round == 0 && contest->visits.count >= contest->visits_at_fit * 11 / 10;
    if (over && contest->round > 0)
        st_centre_round(race, contest, contest->round, contest->first_visit_of_round);
    if ((over || due) && !st_fit_contest(race, contest))
        return ST_OUT_OF_MEMORY(error);
    if (due && contest->queue.count > 0)
        qsort_r(contest->queue.items, (size_t)contest->queue.count, sizeof(int32_t), best_last,
                race);
    return !over || begin_round(race, contest) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_status st_race_begin_heats(st_race *race, st_error *error) {
    for (int32_t c = 0; c < race->options.contest_count; c++) {
        st_race_contest *contest = &race->contests[c];
        contest->round = contest->visits_at_fit = 0;
        for (int32_t i = 0; i < contest->trials.count; i++)
            if (trial_at(race, contest->trials.items[i])->state == ST_WAITING &&
                !ST_PUSH(&race->pool, &contest->queue, contest->trials.items[i]))
                return ST_OUT_OF_MEMORY(error);
        contest->round_size = contest->queue.count;
        contest->is_open = contest->queue.count > 0;
        ST_TRY(st_heats_advance(race, contest, error));
    }
    race->next_contest = 0;
    return ST_OK;
}

int64_t st_race_visits_left(const st_race *race) {
    int64_t count = race->running;
    for (int rank = 0; rank < race->options.rank_count; rank++)
        count += race->ranks[rank].block_left;
    for (int32_t c = 0; c < race->options.contest_count; c++) {
        const st_race_contest *contest = &race->contests[c];
        count += contest->queue.count +
                 (int64_t)contest->finalist_count * (ST_FINAL_BLOCKS - contest->blocks_begun);
    }
    return count;
}
