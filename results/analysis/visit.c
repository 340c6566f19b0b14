/* Sums up the steps of a visit, by measures that outliers do not move. */
#include "results/analysis/visit.h"

#include "results/analysis/statistics.h"

#include <math.h>
#include <string.h>

enum { CALM_STEPS = 5, BURST_STEPS = 4 }; /* in a row */

static const double SPIKE = 0.2;     /* the least excess that counts as one */
static const double MOST_WANDER = 2; /* jitters; steps that stray further are in a burst */

static double median_of(const double *values, int32_t count, double *scratch) {
    memcpy(scratch, values, (size_t)count * sizeof *scratch);
    return st_median(scratch, count);
}

static double jitter_of(const double *levels, int32_t count, double *scratch) {
    for (int32_t i = 1; i < count; i++)
        scratch[i - 1] = fabs(levels[i] - levels[i - 1]);
    return ST_MEDIAN_TO_DEVIATION * st_median(scratch, count - 1) / M_SQRT2;
}

static double calmest_level(const double *levels, int32_t count, double *scratch) {
    double calmest = INFINITY;
    for (int32_t first = 0; first + CALM_STEPS <= count; first++)
        calmest = fmin(calmest, median_of(levels + first, CALM_STEPS, scratch));
    return calmest;
}

/* A burst is steady, which spikes that happen to come in a row are not. */
static double highest_burst(const double *levels, int32_t count, double calmest) {
    double highest = 0;
    for (int32_t first = 0; first + BURST_STEPS <= count; first++) {
        double low = INFINITY, high = -INFINITY;
        for (int32_t i = first; i < first + BURST_STEPS; i++) {
            low = fmin(low, levels[i] - calmest);
            high = fmax(high, levels[i] - calmest);
        }
        if (high < 1.5 * low)
            highest = fmax(highest, low);
    }
    return highest;
}

st_visit_summary st_summarize_visit(double *ms, int32_t count, double *scratch) {
    st_visit_summary visit = {.steps = count, .load = {NAN, NAN, NAN}};
    double mean_ms = 0, *levels = ms;
    for (int32_t i = 0; i < count; i++) {
        mean_ms += ms[i] / count;
        levels[i] = log(ms[i]);
    }
    visit.level = median_of(levels, count, scratch);
    visit.mean_over_median = mean_ms / exp(visit.level);
    for (int32_t i = 0; i < count; i++)
        scratch[i] = fabs(levels[i] -= visit.level);
    double deviation = ST_MEDIAN_TO_DEVIATION * st_median(scratch, count), squares = 0,
           products = 0;
    if (count >= ST_LONG_VISIT_STEPS) {
        double calmest = calmest_level(levels, count, scratch);
        visit.jitter = jitter_of(levels, count, scratch);
        visit.dip = -calmest;
        visit.burst = highest_burst(levels, count, calmest);
        deviation = fmin(deviation, MOST_WANDER * visit.jitter);
    }
    for (int32_t i = 0; i < count; i++) {
        visit.spikes += levels[i] > fmax(5 * deviation, SPIKE) && visit.burst < SPIKE;
        levels[i] = fmax(-2 * deviation, fmin(levels[i], 2 * deviation));
        squares += levels[i] * levels[i];
        products += i > 0 ? levels[i] * levels[i - 1] : 0;
    }
    /* Both come out too small in a short series; the second correction is Kendall's (1954). */
    visit.variance = count > 1 ? pow(deviation * count / (count - 0.8), 2) : 0;
    visit.correlation = squares > 0 ? (products / squares) * (1 + 3.0 / count) + 1.0 / count : 0;
    return visit;
}
