/* Fits a model of the noise to two runs, and takes intervals from a parametric bootstrap of the
 * largest error. Resampling a trial's own steps would not do: they share their visit's offset, may
 * be only one or two, and cannot show a tail as far out as thousands of candidates reach. */
#include "results/analysis/change.h"

#include "core/random.h"
#include "results/analysis/sifting.h"
#include "results/analysis/statistics.h"

#include <math.h>
#include <string.h>

enum {
    REPLICATES = 999,
    BOOTSTRAP_SEED = 1,
    ASSUMED_VISITS = 3,  /* the weight of ASSUMED_OFFSET against what is seen */
    ASSUMED_STEPS = 4,   /* that of ASSUMED_JITTER in a workload's step noise */
    BORROWED_STEPS = 20, /* that of the workload's step noise in a visit's */
    STEP_FREEDOM = 6,    /* degrees of freedom granted for the step noise, which is fitted apart */
    MOST_INDEPENDENT = 12, /* drift ties candidates together, so more of them add no certainty */
};

static const double MISS = 0.02;           /* the chance that any interval misses, on each side */
static const double ASSUMED_OFFSET = 0.01; /* of a visit */
static const double ASSUMED_JITTER = 0.03; /* of a step */
static const double ASSUMED_SPIKES = 0.03; /* a share of the steps */
static const double RUN_OFFSET = 0.02; /* so much of a shared shift is put down to the machine */
static const double REAL_CHANGE = 5;   /* standard errors */
static const double TAIL_MARGIN = 1.7; /* over the largest noise that was seen */
static const double MEDIAN_COST = M_PI / 2; /* a median's variance over a mean's */

/* Over all visits of a workload. */
typedef struct {
    double variance, correlation, spikes;
    double jitter; /* in its long visits */
} step_noise;

/* Visits of one step show no scatter of their own, so theirs is taken from one to the next. */
static bool pool_steps(st_pool *pool, const st_timed_pair *pairs, int32_t count,
                       step_noise *noise) {
    ST_LIST(double) gaps = {0};
    double weight = ASSUMED_STEPS, deviation = ASSUMED_STEPS * ASSUMED_JITTER, correlation = 0;
    double spikes = ASSUMED_STEPS * ASSUMED_SPIKES, jitter = 0, long_visits = 0;
    for (const st_timed_pair *pair = pairs; pair < pairs + count; pair++) {
        for (int side = 0; side < ST_SIDES; side++) {
            for (int32_t v = 0; v < pair->visit_counts[side]; v++) {
                const st_visit_summary *visit = &pair->visits[side][v];
                spikes += visit->spikes;
                jitter += visit->jitter;
                long_visits += visit->steps >= ST_LONG_VISIT_STEPS;
                weight += visit->steps - 1;
                deviation += (visit->steps - 1) * sqrt(visit->variance);
                correlation += (visit->steps - 1) * visit->correlation;
                if (v > 0 && visit->steps == 1 && visit[-1].steps == 1 &&
                    !ST_PUSH(pool, &gaps, fabs(visit->level - visit[-1].level)))
                    return false;
            }
        }
    }
    if (gaps.count > 0) /* the median gap between two normal errors is 0.954 deviations */
        deviation += gaps.count * st_median(gaps.items, gaps.count) / 0.954;
    *noise = (step_noise){st_square(deviation / (weight + gaps.count)),
                          fmax(0, fmin(correlation / weight, 0.9)), spikes / weight,
                          jitter / fmax(long_visits, 1)};
    return true;
}

static double variance_of_level(const st_visit_summary *visit, step_noise noise) {
    double variance = ((visit->steps - 1) * visit->variance + BORROWED_STEPS * noise.variance) /
                      (visit->steps - 1 + BORROWED_STEPS);
    double independent = visit->steps * (1 - noise.correlation) / (1 + noise.correlation);
    return variance * fmin(1, MEDIAN_COST / independent);
}

/* A median withstands spikes only while they are under half of the steps. True if that fails too
 * often for a verdict among `tests`. */
static bool has_too_few_steps(const st_timed_pair *pair, step_noise noise, int32_t tests) {
    for (int side = 0; side < ST_SIDES; side++) {
        int32_t steps = 0;
        for (int32_t v = 0; v < pair->visit_counts[side]; v++)
            steps += pair->visits[side][v].steps;
        int32_t half = (steps + 1) / 2;
        double log_chance = 0; /* the binomial term, which dominates its tail */
        for (int32_t i = 0; i < steps; i++)
            log_chance +=
                i < half ? log(noise.spikes * (steps - i) / (i + 1)) : log1p(-noise.spikes);
        if (steps < 3 || log_chance > log(MISS / tests))
            return true;
    }
    return false;
}

/* A difference of levels. Its variance is `of_steps`, plus `offsets` times that of an offset. */
typedef struct {
    double value, of_steps, offsets;
    bool unbounded; /* it rests on too few steps */
    bool disturbed[ST_SIDES];
    int32_t visits[ST_SIDES]; /* with those in bursts */
    double hidden[ST_SIDES];  /* how far bursts may have raised all of a run's visits */
} difference;

typedef ST_LIST(difference) differences;

static double standard_error(const difference *d, double offset_variance) {
    return sqrt(d->of_steps + d->offsets * offset_variance);
}

/* Adds the pair's levels and their variances to `change`. Also lists the differences between a
 * run's successive visits, which are pure noise. */
static bool subtract(st_pool *pool, st_timed_pair *pair, step_noise noise, difference *change,
                     differences *repeats) {
    for (int side = 0; side < ST_SIDES; side++) {
        const st_visit_summary *visits = pair->visits[side];
        int32_t count = pair->visit_counts[side];
        double *levels = ST_NEW(pool, double, count), previous = 0;
        if (!levels)
            return false;
        for (int32_t v = 0; v < count; v++) {
            double variance = variance_of_level(&visits[v], noise);
            levels[v] = visits[v].level;
            change->of_steps += variance * (count > 2 ? MEDIAN_COST : 1) / st_square(count);
            if (v > 0 && !ST_PUSH(pool, repeats,
                                  (difference){levels[v] - levels[v - 1], variance + previous,
                                               .offsets = 2}))
                return false;
            previous = variance;
        }
        double level = st_median(levels, count);
        pair->ms[side] = exp(level);
        change->value += side == ST_AFTER ? level : -level;
        change->offsets += (1 + 1.0 / count) / 2; /* half of an offset outlasts its visit */
    }
    return true;
}

/* The variance of an offset at which the residuals are as large as expected (Paule and Mandel,
 * 1982), by bisection. */
static double fit_offsets(const difference *residuals, int32_t count) {
    double low = 1e-8, high = 100;
    while (high > 1.02 * low) {
        double variance = sqrt(low * high);
        double excess = ASSUMED_VISITS * (st_square(ASSUMED_OFFSET) / variance - 1);
        for (const difference *d = residuals; d < residuals + count; d++)
            excess += st_square(d->value) / (d->of_steps + d->offsets * variance) - 1;
        *(excess > 0 ? &low : &high) = variance;
    }
    return high;
}

/* In standard errors: what the largest of `tests` errors exceeds with the chance `miss`. A
 * replicate draws that largest error from a logistic distribution, whose tails are heavier than the
 * normal's, and divides it by a draw of the estimated scale (Wilson and Hilferty, 1931). */
static double bootstrap_largest_error(int32_t tests, double freedom, double miss) {
    double errors[REPLICATES] = {0}, spread = 2 / (9 * freedom);
    int32_t kept = (int32_t)lround(miss * (REPLICATES + 1));
    for (int32_t i = 0; i < REPLICATES; i++) {
        double log_share = log((i + 0.5) / REPLICATES) / tests; /* stratified */
        double error = (log_share - log(-expm1(log_share))) * sqrt(3) / M_PI;
        double root = 1 - spread + sqrt(spread) * st_random_normal(BOOTSTRAP_SEED, (uint64_t)i);
        error /= sqrt(root * root * root);
        int32_t place = kept; /* among the largest so far, in falling order */
        for (; place > 0 && errors[place - 1] < error; place--)
            errors[place] = errors[place - 1];
        errors[place] = error;
    }
    return errors[kept - 1];
}

/* How far noise may have moved a ratio in one direction. */
typedef struct {
    double offset_variance;
    double errors, whole_errors; /* standard errors, for a pair and for the workload */
    double shared;               /* the part of the workload's shift that may be the machine's */
} reach;

typedef struct {
    const difference *changes;
    int32_t count, workloads;
    const double *sorted; /* their values */
    double shift;         /* the median of those */
    differences repeats;
} evidence;

/* Noise is as likely to go one way as the other. So its reach in `direction`, 1 or -1, is judged by
 * the candidates that went the other way, and real slowdowns cannot hide one another. */
static bool find_reach(st_pool *pool, const evidence *seen, int direction, reach *found) {
    int32_t count = seen->repeats.count, farthest = -1;
    difference *residuals = ST_NEW(pool, difference, count + seen->count);
    if (!residuals)
        return false;
    for (int32_t i = 0; i < count; i++)
        residuals[i] = seen->repeats.items[i];
    /* Of two candidates, one that changed would drag the median away from the other. */
    double centre = seen->count == 2 ? seen->sorted[direction < 0] : seen->shift, most = 0;
    for (int32_t i = 0; i < seen->count; i++) {
        difference d = seen->changes[i];
        d.value = (centre - d.value) * direction;
        if (d.value <= 0 || d.unbounded)
            continue;
        double errors = d.value / standard_error(&d, st_square(ASSUMED_OFFSET));
        farthest = errors > most ? count : farthest;
        most = fmax(most, errors);
        residuals[count++] = d;
    }
    if (farthest >= 0) { /* one that stands far apart is a real change, and no noise */
        difference apart = residuals[farthest];
        residuals[farthest] = residuals[--count];
        if (apart.value < REAL_CHANGE * standard_error(&apart, fit_offsets(residuals, count)))
            residuals[count++] = apart;
    }
    double variance = fit_offsets(residuals, count), largest = 0;
    for (int32_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(residuals[i].value) / standard_error(&residuals[i], variance));
    double freedom = count + ASSUMED_VISITS + STEP_FREEDOM;
    /* Half of the chance goes to the pairs, and half to the workloads; a lone pair is both. */
    double miss = seen->count > 1 ? MISS / 2 : MISS;
    double errors = bootstrap_largest_error(seen->count * seen->workloads, freedom, miss);
    *found = (reach){variance, fmax(errors, TAIL_MARGIN * largest),
                     bootstrap_largest_error(seen->workloads, freedom, miss),
                     fmax(0, fmin(centre * direction, RUN_OFFSET))};
    return true;
}

static st_change judge(double change, double below, double above, double threshold) {
    st_change_verdict verdict = change > below    ? ST_CHANGE_SLOWER
                                : change < -above ? ST_CHANGE_FASTER
                                                  : ST_CHANGE_INCONCLUSIVE;
    return (st_change){exp(change),
                       exp(change - below),
                       exp(change + above),
                       verdict,
                       verdict == ST_CHANGE_SLOWER && change > log1p(threshold),
                       false};
}

static double margin_of_pair(const difference *change, const reach *noise, st_side slowed) {
    if (change->unbounded || change->disturbed[slowed])
        return INFINITY;
    return noise->shared + change->hidden[slowed] +
           noise->errors * standard_error(change, noise->offset_variance);
}

static double error_of_median(const evidence *seen, double offset_variance) {
    double variance = 0;
    for (int32_t i = 0; i < seen->count; i++)
        variance += st_square(standard_error(&seen->changes[i], offset_variance)) / seen->count;
    return sqrt(variance * (seen->count > 2 ? MEDIAN_COST : 1) /
                fmin(seen->count, MOST_INDEPENDENT));
}

static double margin_of_whole(const evidence *seen, const reach *noise, st_side slowed) {
    double hidden = 0;
    for (const difference *d = seen->changes; d < seen->changes + seen->count; d++) {
        bool decides = seen->count <= 2; /* the median of two follows either */
        if (d->disturbed[slowed] || (decides && d->unbounded))
            return INFINITY;
        hidden += decides ? d->hidden[slowed] / seen->count : 0;
    }
    double margin = noise->whole_errors * error_of_median(seen, noise->offset_variance);
    /* A few wild candidates inflate the fitted offsets, but cannot move the median. By the sign
     * test for MOST_INDEPENDENT values, it lies within the middle two thirds of them. */
    if (seen->count >= MOST_INDEPENDENT) {
        int32_t outer = (seen->count - 1) / 6;
        double edge = seen->sorted[slowed == ST_AFTER ? outer : seen->count - 1 - outer];
        double least = noise->whole_errors * error_of_median(seen, st_square(ASSUMED_OFFSET));
        margin = fmin(margin, fmax(fabs(seen->shift - edge), least));
    }
    return noise->shared + hidden + margin;
}

static bool drop_bursts(st_pool *pool, st_timed_pair *pair, step_noise noise, st_bursts *seen) {
    for (int side = 0; side < ST_SIDES; side++) {
        double variance = st_square(ASSUMED_OFFSET);
        for (int32_t v = 0; v < pair->visit_counts[side]; v++)
            variance += variance_of_level(&pair->visits[side][v], noise) / pair->visit_counts[side];
        if (!st_drop_bursts(pool, pair->visits[side], &pair->visit_counts[side],
                            (st_calm){noise.jitter, sqrt(variance)}, seen))
            return false;
    }
    return true;
}

/* Fills in a change for each pair, and what is `seen` of those that speak. */
static bool find_changes(st_pool *pool, const st_selection *chosen, difference *changes,
                         evidence *seen) {
    int32_t count = chosen->count, tests = count * seen->workloads;
    step_noise noise;
    st_bursts bursts = {0};
    if (!pool_steps(pool, chosen->pairs, chosen->speaking, &noise))
        return false;
    for (int32_t i = 0; i < count; i++) {
        st_timed_pair *pair = &chosen->pairs[i];
        changes[i] = (difference){.unbounded = has_too_few_steps(pair, noise, tests)};
        for (int side = 0; side < ST_SIDES; side++) {
            changes[i].disturbed[side] = pair->visits[side]->disturbed;
            changes[i].visits[side] = pair->visit_counts[side];
        }
        bool speaks = i < chosen->speaking;
        if (!drop_bursts(pool, pair, noise, speaks ? &bursts : &(st_bursts){0}) ||
            !subtract(pool, pair, noise, &changes[i], speaks ? &seen->repeats : &(differences){0}))
            return false;
    }
    const st_timed_pair *first = chosen->pairs;
    for (difference *d = changes; d < changes + count; d++)
        for (int side = 0; side < ST_SIDES; side++)
            d->hidden[side] =
                count == 1 && d->visits[side] == 1
                    ? st_hidden_in_only_visit(first->visits[!side], first->visit_counts[!side])
                    : st_hidden_burst(&bursts, d->visits[side], MISS / tests);
    return true;
}

static bool judge_changes(st_pool *pool, st_timed_pair *pairs, int32_t count, int32_t workloads,
                          double threshold, st_change *whole) {
    difference *changes = ST_NEW(pool, difference, count);
    double *values = ST_NEW(pool, double, count);
    st_selection chosen;
    if (!changes || !values || !st_select_visits(pool, pairs, count, &chosen))
        return false;
    evidence seen = {.changes = changes, .count = chosen.speaking, .workloads = workloads};
    if (!find_changes(pool, &chosen, changes, &seen))
        return false;
    for (int32_t i = 0; i < seen.count; i++)
        values[i] = changes[i].value;
    seen.shift = st_median(values, seen.count);
    seen.sorted = values;
    reach up, down;
    if (!find_reach(pool, &seen, 1, &up) || !find_reach(pool, &seen, -1, &down))
        return false;
    for (int32_t i = 0; i < count; i++) {
        st_timed_pair *pair = &pairs[chosen.origins[i]];
        memcpy(pair->ms, chosen.pairs[i].ms, sizeof pair->ms);
        pair->change = judge(changes[i].value, margin_of_pair(&changes[i], &up, ST_AFTER),
                             margin_of_pair(&changes[i], &down, ST_BEFORE), threshold);
        pair->change.disturbed = st_is_disturbed(&chosen.pairs[i]);
    }
    *whole = count == 1 ? pairs->change
                        : judge(seen.shift, margin_of_whole(&seen, &up, ST_AFTER),
                                margin_of_whole(&seen, &down, ST_BEFORE), threshold);
    whole->disturbed = st_is_disturbed(&chosen.pairs[seen.count - 1]); /* those come last */
    return true;
}

bool st_judge_changes(st_timed_pair *pairs, int32_t count, int32_t workloads, double threshold,
                      st_change *whole) {
    st_pool pool = {0};
    bool judged = judge_changes(&pool, pairs, count, workloads, threshold, whole);
    st_pool_release(&pool);
    return judged;
}
