/* Inside the race. All times are logarithms of milliseconds over work, so effects add:
 *
 *     a step = its trial's estimate + its rank's effect + its round's shift + noise */
#pragma once

#include "core/base/pool.h"
#include "harness/race/race.h"

enum { ST_MAX_FINALISTS = 3, ST_FINAL_BLOCKS = 4 };

typedef ST_LIST(int32_t) st_numbers;

typedef struct {
    int32_t trial, round;
    int rank; /* -1 for an earlier attempt's */
    const double *steps;
    int64_t count;
    double median, offset;   /* `offset` is known from elsewhere, and is added to the steps */
    double level;            /* as of the last fit */
    double weight, evidence; /* its present share in the sums of its rank */
} st_race_visit;

typedef struct {
    st_race_trial is;
    enum { ST_WAITING, ST_STARTED, ST_TIMED, ST_PASSED_OVER, ST_FAILED_OUT } state;
    st_numbers visits;
    double predicted, leverage; /* which grows as the prediction reaches beyond what was seen */
    double estimate, variance;
    bool finalist, tied;
} st_race_trial_state;

typedef struct {
    st_numbers trials, visits;
    st_numbers queue; /* of the present round; the next is last */
    double spent_ms;  /* in timed steps, on all ranks together */
    int32_t running, round_size, visits_at_fit, first_visit_of_round;
    ST_LIST(double)
    shifts; /* by round. Round 0 is all the heats, and each block of a final is one */
    int32_t round;
    int64_t round_steps;
    bool is_open;       /* it has visits to hand out, now or after those under way */
    double model_error; /* the deviation of estimates from predictions */
    int32_t timed;
    double scale; /* the shift on whose scale results are given */

    int32_t finalists[ST_MAX_FINALISTS], finalist_count;
    int32_t first_block, blocks_begun; /* `first_block` is a round; 0 without a final */
} st_race_contest;

typedef struct {
    double weight, evidence; /* sums, whose ratio is the rank's effect */
    bool anchored;
    st_visit_request request;
    int32_t round;
    int32_t block_contest, block_left; /* it runs a whole block of a final, if any is left */
    int64_t least_steps;
} st_rank_pace;

struct st_race {
    st_pool pool;
    st_race_options options;
    ST_LIST(st_race_trial_state) trials;
    ST_LIST(st_race_visit) visits;
    st_race_contest *contests;
    st_rank_pace *ranks;
    double squares, degrees; /* of steps about their visits' means */
    double median_effect;
    int32_t anchor; /* the trial that every rank times first, or -1 */
    int32_t next_contest, running;
    bool in_final, hurried;
    ST_LIST(double) scratch;
};

/* estimates.c */

double st_race_noise(const st_race *race); /* the variance of one step */
double st_rank_effect(const st_race *race, int rank);

/* A visit's median, without its rank's effect and its round's shift. */
double st_visit_level(const st_race *race, const st_race_visit *visit);

/* From its visits in rounds from `first_round` on. False when memory runs out. */
bool st_estimate_trial(st_race *race, int32_t trial, int32_t first_round);

/* Fits the rank effects, the cost model and every estimate to all that a contest has seen. */
bool st_fit_contest(st_race *race, st_race_contest *contest);

/* Sets a round's shift, so that its trials are on average where they were before it. */
void st_centre_round(st_race *race, st_race_contest *contest, int32_t round, int32_t first_visit);

/* cost_model.c: sets `predicted` of the contest's trials, and its `model_error`. */
void st_fit_cost_model(st_race *race, st_race_contest *contest);

/* rounds.c */

/* Lists, best first, up to `most` trials that may yet win. */
bool st_list_hopefuls(st_race *race, const st_race_contest *contest, int32_t most,
                      st_numbers *hopefuls);

/* How many steps take about `ms`, within limits. */
int64_t st_steps_for(const st_race *race, int32_t trial, double ms, int64_t least, int64_t most);

/* `steps`, or fewer if so many `visits` of them would keep the user waiting too long; at least 1.
 */
int64_t st_affordable_steps(const st_race *race, int32_t trial, int32_t visits, int64_t steps);

/* A request for a trial, with the warm-up that it needs. */
st_visit_request st_request_visit(const st_race *race, int32_t trial, int64_t steps);

bool st_heats_offer(st_race *race, st_race_contest *contest, int rank);
st_status st_heats_advance(st_race *race, st_race_contest *contest, st_error *error);

/* final.c */
bool st_final_offer(st_race *race, int32_t contest, int rank);
bool st_final_continue(st_race *race, int rank);
