/* The limits above which a visit counts as disturbed, and the words for each cause. */
#include "results/analysis/disturbance.h"

#include <math.h>

static const double MOST_NEIGHBOURS = 0.05; /* of the host's CPUs */
static const double MOST_STOLEN = 0.05;
static const double MOST_DELAY = 0.05;      /* of a step, beyond what is usual */
static const double DELAY_VARIATION = 0.25; /* of the usual delay, from visit to visit */
static const double MOST_SCATTER = 0.05, SCATTER_FACTOR = 3; /* it must exceed both */
enum { STEPS_FOR_SCATTER = 10 };

/* Short spells of load slip through the measurement. So once this share of a run's visits was
 * disturbed, the others are not trusted either. */
static const double MOST_DISTURBED = 1.0 / 3;

/* How much of the visit's level may be waiting. Waits that only made a few steps slow are in the
 * mean, but not in the level. */
static double delay_of(const st_visit_summary *visit) {
    double waiting = fmin(fmax(visit->load.waiting_share, 0), 1); /* 0 if it is unknown */
    return fmax(0, fmin(waiting, 1 - visit->mean_over_median * (1 - waiting)));
}

/* With more threads or ranks than cores, waiting is the normal state, and both runs have it. */
static double usual_delay(const st_timed_pair *pair, int side) {
    double sum = 0;
    for (int32_t v = 0; v < pair->visit_counts[side]; v++)
        sum += delay_of(&pair->visits[side][v]);
    return sum / pair->visit_counts[side];
}

/* The mean deviation of a run's steps within their visits; NaN if there are too few to tell. */
static double scatter_of(const st_timed_pair *pairs, int32_t count, int side) {
    double sum = 0, weight = 0;
    for (const st_timed_pair *pair = pairs; pair < pairs + count; pair++) {
        for (int32_t v = 0; v < pair->visit_counts[side]; v++) {
            const st_visit_summary *visit = &pair->visits[side][v];
            sum += (visit->steps - 1) * sqrt(visit->variance);
            weight += visit->steps - 1;
        }
    }
    return weight >= STEPS_FOR_SCATTER ? sum / weight : NAN;
}

static bool blame(st_disturbance *found, st_noise_cause cause, double share) {
    found->causes[cause].visits++;
    found->causes[cause].sum += share;
    return true;
}

/* `scatter` is its run's if that is suspect, and else 0. */
static bool is_disturbed(const st_visit_summary *visit, double usual, double scatter,
                         st_disturbance *found) {
    const st_load *load = &visit->load;
    if (load->neighbour_share > MOST_NEIGHBOURS)
        return blame(found, ST_NEIGHBOURS, load->neighbour_share);
    if (load->stolen_share > MOST_STOLEN)
        return blame(found, ST_STOLEN, load->stolen_share);
    if (delay_of(visit) > MOST_DELAY + (1 + DELAY_VARIATION) * usual)
        return blame(found, ST_WAITING, delay_of(visit));
    return isnan(load->waiting_share) && scatter > 0 && blame(found, ST_SCATTER, scatter);
}

static void mark_run(st_timed_pair *pairs, int32_t count, int side, st_disturbance *found) {
    double scatter = scatter_of(pairs, count, side);
    bool scatters =
        scatter > MOST_SCATTER && scatter > SCATTER_FACTOR * scatter_of(pairs, count, !side);
    int32_t visits = 0, disturbed = 0;
    for (st_timed_pair *pair = pairs; pair < pairs + count; pair++) {
        double usual = usual_delay(pair, !side);
        for (int32_t v = 0; v < pair->visit_counts[side]; v++, visits++) {
            st_visit_summary *visit = &pair->visits[side][v];
            visit->disturbed = is_disturbed(visit, usual, scatters ? scatter : 0, found);
            disturbed += visit->disturbed;
            found->measured += !isnan(visit->load.waiting_share);
        }
    }
    found->visits += visits;
    if (disturbed <= MOST_DISTURBED * visits)
        return;
    for (st_timed_pair *pair = pairs; pair < pairs + count; pair++)
        for (int32_t v = 0; v < pair->visit_counts[side]; v++)
            pair->visits[side][v].disturbed = true;
}

void st_mark_disturbed(st_timed_pair *pairs, int32_t count, st_disturbance found[ST_SIDES]) {
    for (int side = 0; side < ST_SIDES; side++)
        mark_run(pairs, count, side, &found[side]);
}

/* A share goes between the first two. */
static const struct {
    const char *before, *after, *advice;
} words[ST_CAUSE_COUNT] = {
    [ST_NEIGHBOURS] = {"other programs used", " of the host's CPUs",
                       "when the machine is idle, or on a node of its own"},
    [ST_STOLEN] = {"the hypervisor took away", " of the CPU time",
                   "later, or on a machine with dedicated cores"},
    [ST_WAITING] = {"the runner spent", " of its time waiting for a CPU",
                    "on idle cores, with the other run's CPU quota, binding and threads"},
    [ST_SCATTER] = {"steps scattered by", ", far more than in the other run",
                    "when the machine is idle"},
};

const char *st_explain_disturbance(st_pool *pool, const st_disturbance *found, st_side side) {
    int cause = 0;
    for (int other = 1; other < ST_CAUSE_COUNT; other++)
        cause = found->causes[other].visits > found->causes[cause].visits ? other : cause;
    int32_t visits = found->causes[cause].visits;
    if (visits == 0)
        return "";
    const char *run = side == ST_AFTER ? "new" : "old";
    const char *when =
        visits == found->visits
            ? st_pool_format(pool, "throughout the %s run", run)
            : st_pool_format(pool, "in %d of the %s run's %d visits", visits, run, found->visits);
    return when ? st_pool_format(pool, "%s, %s %.0f%%%s; record it again %s", when,
                                 words[cause].before, 100 * found->causes[cause].sum / visits,
                                 words[cause].after, words[cause].advice)
                : NULL;
}
