/* Fits the final's table of finalists by blocks. A median polish (Tukey, 1977) finds the visits
 * that a disturbance hit alone, and least squares fits the rest. The spread that is left is that of
 * whole visits, however alike the steps within each are. */
#include "harness/race/state.h"

#include <math.h>

enum { SWEEPS = 4 };

/* A few blocks say little of their own spread, so what the heats lead one to expect counts as so
 * many more degrees of freedom. */
static const double expected_degrees = 3;

/* In deviations. */
static const double outlier_margin = 3.5;

static bool is_there(const st_race *race, const st_finalist *finalist, int block) {
    return finalist->timings[block].steps > 0 &&
           st_trial_at(race, finalist->trial)->state != ST_FAILED_OUT;
}

static double residual_of(const st_final *final, const st_finalist *finalist, int block) {
    return finalist->timings[block].time - finalist->effect - final->effects[block];
}

/* Of what was gathered in the scratch list, which it empties. */
static double centre(st_race *race, bool by_median) {
    double sum = 0;
    int32_t count = race->scratch.count;
    race->scratch.count = 0;
    for (int32_t i = 0; i < count; i++)
        sum += race->scratch.items[i];
    return count == 0 ? 0 : by_median ? st_quantile(race->scratch.items, count, 0.5) : sum / count;
}

/* Moves each effect to the centre of its visits that count. */
static void sweep(st_race *race, st_final *final, bool by_median) {
    st_finalist *finalists = final->finalists.items, *end = finalists + final->finalists.count;
    race->scratch.count = 0;
    for (int block = 0; block < final->begun; block++) {
        for (const st_finalist *each = finalists; each < end; each++)
            if (each->counts[block])
                ST_RACE_PUSH(race, &race->scratch, residual_of(final, each, block));
        final->effects[block] += centre(race, by_median);
    }
    for (st_finalist *each = finalists; each < end; each++) {
        for (int block = 0; block < final->begun; block++)
            if (each->counts[block])
                ST_RACE_PUSH(race, &race->scratch, residual_of(final, each, block));
        each->effect += centre(race, by_median);
    }
}

/* Marks the visits within `limit` of the fit. One that is alone in its block compares nothing. */
static void choose_visits(const st_race *race, st_final *final, double limit) {
    st_finalist *finalists = final->finalists.items, *end = finalists + final->finalists.count;
    int standing = 0;
    for (st_finalist *each = finalists; each < end; each++) {
        each->counted = 0;
        standing += st_trial_at(race, each->trial)->state != ST_FAILED_OUT;
    }
    for (int block = 0; block < final->begun; block++) {
        int present = 0;
        for (st_finalist *each = finalists; each < end; each++)
            present += each->counts[block] =
                is_there(race, each, block) && fabs(residual_of(final, each, block)) <= limit;
        for (st_finalist *each = finalists; each < end; each++)
            each->counted += each->counts[block] &= present > 1 || standing == 1;
    }
}

static double expected_variance(const st_race_workload *workload) {
    double sum = 0, count = 0;
    for (int32_t i = 0; i < workload->final.finalists.count; i++) {
        const st_timing *timings = workload->final.finalists.items[i].timings;
        for (int block = 0; block < workload->final.begun; block++) {
            sum += timings[block].steps > 0 ? st_variance_of(workload, timings[block]) : 0;
            count += timings[block].steps > 0;
        }
    }
    return count > 0 ? sum / count : 1;
}

static void fit_variance(st_final *final, double expected) {
    const st_finalist *finalists = final->finalists.items,
                      *end = finalists + final->finalists.count;
    double squares = 0, degrees = 1;
    for (const st_finalist *each = finalists; each < end; each++)
        degrees += each->counted > 0 ? each->counted - 1 : 0;
    for (int block = 0; block < final->begun; block++) {
        bool counts = false;
        for (const st_finalist *each = finalists; each < end; each++) {
            squares += each->counts[block] ? st_square(residual_of(final, each, block)) : 0;
            counts |= each->counts[block];
        }
        degrees -= counts;
    }
    final->degrees = fmax(0, degrees) + expected_degrees;
    final->variance = fmax(expected, (squares + expected_degrees * expected) / final->degrees);
}

/* The final may be noisier than the heats were. A polish leaves many residuals at 0, so their
 * median is about half a deviation. */
static double polished_deviation(st_race *race, const st_final *final) {
    race->scratch.count = 0;
    for (int32_t i = 0; i < final->finalists.count; i++)
        for (int block = 0; block < final->begun; block++)
            if (final->finalists.items[i].counts[block])
                ST_RACE_PUSH(race, &race->scratch,
                             fabs(residual_of(final, &final->finalists.items[i], block)));
    return 2 * st_quantile(race->scratch.items, race->scratch.count, 0.5);
}

/* Bursts may have hit most of a finalist's visits. They never make one faster, so a visit that is
 * far ahead of the fit, even at the `calm` pace or that of the fastest block, is believed unless it
 * is far outnumbered. */
static void believe_fast_visits(st_race *race, st_final *final, double calm, double limit) {
    enum { OUTNUMBERING = 5 };
    for (int block = 0; block < final->begun; block++)
        calm = final->effects[block] != 0 ? fmin(calm, final->effects[block]) : calm;
    for (int32_t i = 0; i < final->finalists.count; i++) {
        st_finalist *each = &final->finalists.items[i];
        for (int block = 0; block < final->begun; block++)
            if (each->counts[block] && each->timings[block].time - calm < each->effect - limit)
                ST_RACE_PUSH(race, &race->scratch, residual_of(final, each, block));
        bool is_outnumbered = OUTNUMBERING * race->scratch.count < each->counted;
        each->effect += centre(race, true) * !is_outnumbered;
    }
}

void st_fit_blocks(st_race *race, st_race_workload *workload) {
    st_final *final = &workload->final;
    double expected = expected_variance(workload);
    for (int block = 0; block < final->begun; block++)
        final->effects[block] = 0;
    for (int32_t i = 0; i < final->finalists.count; i++)
        final->finalists.items[i].effect =
            st_trial_at(race, final->finalists.items[i].trial)->level;
    choose_visits(race, final, INFINITY);
    for (int i = 0; i < SWEEPS; i++)
        sweep(race, final, true);
    final->variance = st_square(polished_deviation(race, final));
    race->scratch.count = 0;
    believe_fast_visits(race, final, workload->usual_pace,
                        2 * outlier_margin * sqrt(fmax(final->variance, expected)));
    for (int i = 0; i < SWEEPS; i++) {
        choose_visits(race, final, outlier_margin * sqrt(fmax(final->variance, expected)));
        for (int j = 0; j < SWEEPS; j++)
            sweep(race, final, false);
        fit_variance(final, expected);
    }
}
