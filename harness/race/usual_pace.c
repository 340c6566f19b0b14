/* From a workload's paces to the speed at which its times are given: that of the median rank, while
 * nothing disturbs it. */
#include "harness/race/state.h"

#include <math.h>
#include <stdlib.h>

/* Paces that are this much slower than the fastest quarter were disturbed, and a rank that differs
 * from the median one by this much is not like it. */
static const double disturbance = 0.15, unlike = 0.1;

/* Sorts them, and returns how many are undisturbed. */
static int32_t count_calm(double *paces, int32_t count, double deviation) {
    double limit = st_quantile(paces, count, 0.25) + fmax(disturbance, 4 * deviation);
    while (paces[count - 1] > limit)
        count--;
    return count;
}

static int by_rank(const void *left, const void *right) {
    return ((const st_pace *)left)->rank - ((const st_pace *)right)->rank;
}

/* Of two ranks, the faster is the median. */
static void compare_ranks(st_race *race, st_race_workload *workload, st_pace *paces, double *times,
                          double variance) {
    int32_t count = workload->paces.count;
    qsort(paces, (size_t)count, sizeof *paces, by_rank);
    race->scratch.count = 0;
    for (int32_t first = 0, end = 0; first < count; first = end) {
        for (; end < count && paces[end].rank == paces[first].rank; end++)
            times[end - first] = paces[end].timing.time;
        int32_t calm = count_calm(times, end - first, sqrt(variance));
        st_lane *lane = &workload->lanes[paces[first].rank];
        lane->excess = st_median(times, calm);
        lane->doubt = variance / calm;
        ST_RACE_PUSH(race, &race->scratch, lane->excess);
    }
    double median = st_quantile(race->scratch.items, race->scratch.count, 0.5);
    for (int32_t i = 0; i < count; i++)
        if (i == 0 || paces[i].rank != paces[i - 1].rank)
            workload->lanes[paces[i].rank].excess -= median;
}

static double excess_of(const st_race_workload *workload, const st_pace *pace) {
    double excess = workload->lanes[pace->rank].excess;
    return fabs(excess) > unlike ? excess : 0;
}

bool st_pace_is_disturbed(const st_race_workload *workload, const st_pace *pace) {
    return pace->timing.time - excess_of(workload, pace) - workload->usual_pace >
           fmax(disturbance, 4 * sqrt(st_variance_of(workload, pace->timing)));
}

/* What is left of a distance once noise of that variance has explained all it can. */
static double beyond_noise(double distance, double variance, double deviations) {
    return distance <= 0 ? 0
                         : sqrt(fmax(0, st_square(distance) - st_square(deviations) * variance));
}

/* Nothing makes a pace too fast, so each counts toward the wander. The slowest may be spikes. */
static void find_centre(st_race_workload *workload, st_pace *paces, double *times,
                        double variance) {
    int32_t count = workload->paces.count;
    for (int32_t i = 0; i < count; i++)
        times[i] = paces[i].timing.time -= excess_of(workload, &paces[i]);
    int32_t calm = count_calm(times, count, sqrt(variance));
    double slowest = st_quantile(times, calm, 0.9);
    if (workload->cold_paces > 0 && count > workload->cold_paces) {
        for (int32_t i = workload->cold_paces; i < count; i++)
            times[i - workload->cold_paces] = workload->paces.items[i].timing.time -
                                              excess_of(workload, &workload->paces.items[i]);
        calm = count_calm(times, count - workload->cold_paces, sqrt(variance));
    }
    workload->usual_pace = st_median(times, calm);
    workload->usual_variance = M_PI / 2 * variance / calm;
    workload->wander = beyond_noise(slowest - workload->usual_pace, variance, 2);
    for (int32_t i = 0; i < count; i++)
        workload->wander =
            fmax(workload->wander, beyond_noise(workload->usual_pace - paces[i].timing.time,
                                                st_variance_of(workload, paces[i].timing), 3));
}

void st_find_usual_pace(st_race *race, st_race_workload *workload) {
    int32_t count = workload->paces.count;
    if (count == 0)
        return;
    st_pool pool = {0};
    st_pace *paces = st_pool_copy(&pool, workload->paces.items, count, sizeof *paces);
    double *times = ST_NEW(&pool, double, count), variance = 0;
    race->is_out_of_memory |= !paces || !times;
    if (paces && times) {
        for (int32_t i = 0; i < count; i++)
            variance += st_variance_of(workload, paces[i].timing) / count;
        compare_ranks(race, workload, paces, times, variance);
        find_centre(workload, paces, times, variance);
    }
    st_pool_release(&pool);
}

double st_race_slowdown(const st_race *race, int rank, bool *slow) {
    double weight = 0, sum = 0;
    for (int32_t w = 0; w < race->options.workload_count; w++) {
        const st_lane *lane = &race->workloads[w].lanes[rank];
        weight += lane->doubt > 0 ? 1 / lane->doubt : 0;
        sum += lane->doubt > 0 ? lane->excess / lane->doubt : 0;
    }
    *slow = weight > 0 && sum / weight > fmax(log1p(unlike), 3 * sqrt(2 / weight));
    return weight > 0 ? exp(sum / weight) : NAN;
}
