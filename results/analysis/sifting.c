/* Leaves out disturbed visits and bursts. */
#include "results/analysis/sifting.h"

#include "results/analysis/statistics.h"

#include <math.h>

static const double LEAST_BURST = 0.05;   /* a lower one is left to the noise of steps and visits */
static const double LEAST_STRETCH = 0.08; /* likewise within a visit, where steps wander more */
static const double LARGE_BURST = 0.2;
static const double BURST_DEVIATIONS = 4;
static const double USUAL_DIP = 1; /* jitters: what chance alone gives the calmest steps */

static bool copy_undisturbed(st_pool *pool, const st_timed_pair *pair, st_timed_pair *copy) {
    for (int side = 0; side < ST_SIDES; side++) {
        int32_t count = pair->visit_counts[side], kept = 0;
        st_visit_summary *visits = st_pool_copy(pool, pair->visits[side], count, sizeof *visits);
        if (!visits)
            return false;
        for (int32_t v = 0; v < count; v++)
            if (!visits[v].disturbed)
                visits[kept++] = visits[v];
        copy->visits[side] = visits;
        copy->visit_counts[side] = kept > 0 ? kept : count;
    }
    return true;
}

bool st_select_visits(st_pool *pool, const st_timed_pair *pairs, int32_t count,
                      st_selection *chosen) {
    *chosen = (st_selection){ST_NEW(pool, st_timed_pair, count), ST_NEW(pool, int32_t, count),
                             .count = count};
    if (!chosen->pairs || !chosen->origins)
        return false;
    int32_t front = 0, back = count;
    for (int32_t i = 0; i < count; i++) {
        st_timed_pair copy = {0};
        if (!copy_undisturbed(pool, &pairs[i], &copy))
            return false;
        int32_t place = st_is_disturbed(&copy) ? --back : front++;
        chosen->pairs[place] = copy;
        chosen->origins[place] = i;
    }
    chosen->speaking = 2 * front >= count ? front : count;
    return true;
}

/* Keeps the heights in falling order. */
static bool note_burst(st_pool *pool, st_bursts *seen, double height) {
    if (!ST_PUSH(pool, &seen->heights, height))
        return false;
    double *place = &seen->heights.items[seen->heights.count - 1];
    for (; place > seen->heights.items && place[-1] < height; place--)
        *place = place[-1];
    *place = height;
    return true;
}

bool st_drop_bursts(st_pool *pool, st_visit_summary *visits, int32_t *count, st_calm calm,
                    st_bursts *seen) {
    double *levels = ST_NEW(pool, double, *count);
    if (!levels)
        return false;
    for (int32_t v = 0; v < *count; v++)
        levels[v] = visits[v].level -= fmax(0, visits[v].dip - USUAL_DIP * calm.jitter);
    st_median(levels, *count); /* sorts them */
    /* The lower quartile, since the least would fall with the number of visits. */
    double base = levels[(*count - 1) / 4];
    double limit = base + fmax(LEAST_BURST, BURST_DEVIATIONS * calm.visit_deviation);
    int32_t kept = 0;
    for (int32_t v = 0; v < *count; v++) {
        st_visit_summary visit = visits[v];
        double height =
            (visit.level > limit ? visit.level - base : 0) +
            (visit.burst > fmax(LEAST_STRETCH, BURST_DEVIATIONS * calm.jitter) ? visit.burst : 0);
        seen->chances += v > 0 || visit.steps >= ST_LONG_VISIT_STEPS;
        if (height > 0 && !note_burst(pool, seen, height))
            return false;
        if (visit.level <= limit)
            visits[kept++] = visit;
    }
    *count = kept;
    return true;
}

double st_hidden_burst(const st_bursts *seen, int32_t visits, double chance) {
    int32_t higher = (int32_t)(pow(chance, 1.0 / visits) * seen->chances);
    return higher < seen->heights.count ? seen->heights.items[higher] : 0;
}

/* Its own bursts have been left out, and small ones in another run say little about this one. */
double st_hidden_in_only_visit(const st_visit_summary *others, int32_t count) {
    double highest = 0;
    for (int32_t v = 0; v < count; v++)
        highest = fmax(highest, others[v].burst);
    return highest > LARGE_BURST ? highest : 0;
}
