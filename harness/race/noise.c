/* How much steps and visits scatter. Each is fitted to differences between things that should be
 * alike, without those that a spike or a burst made. */
#include "harness/race/state.h"

#include <math.h>

/* What is believed before anything is seen, as deviations, and with the weight of how many
 * differences; and the least that is ever believed. */
static const double usual_step_noise = 0.03, usual_visit_noise = 0.01, least_noise = 0.003;
static const double usual_weight = 2;

/* Of the squares of standard normal numbers: their median, the limit beyond which one is left out,
 * and the mean of the rest. */
static const double median_square = 0.455, most_square = 9, trimmed_mean = 0.973;

/* The variance that the differences have beyond what is known of each. */
static double fit_variance(st_race *race, const st_differences *differences, double usual) {
    enum { ROUNDS = 3 };
    const st_difference *first = differences->items, *end = first + differences->count;
    race->scratch.count = 0;
    ST_RACE_PUSH(race, &race->scratch, st_square(usual));
    for (const st_difference *each = first; each < end; each++)
        ST_RACE_PUSH(race, &race->scratch, each->square / median_square - each->known);
    double variance =
        fmax(st_square(least_noise), st_median(race->scratch.items, race->scratch.count));
    for (int round = 0; round < ROUNDS; round++) {
        double sum = usual_weight * st_square(usual), weight = usual_weight;
        for (const st_difference *each = first; each < end; each++) {
            bool counts = each->square <= most_square * (each->known + variance);
            sum += counts ? each->square / trimmed_mean - each->known : 0;
            weight += counts;
        }
        variance = fmax(st_square(least_noise), sum / weight);
    }
    return variance;
}

void st_fit_step_noise(st_race *race, st_race_workload *workload) {
    workload->step_variance = fit_variance(race, &workload->jitters, usual_step_noise);
}

/* `visits` is how many visits' noise the change holds. */
static void note_change(st_race *race, const st_race_workload *workload, double change, st_timing a,
                        st_timing b, double visits) {
    double of_steps = workload->step_variance * (1.0 / a.steps + 1.0 / b.steps) / 2;
    ST_RACE_PUSH(race, &race->changes, (st_difference){st_square(change) / visits, of_steps});
}

void st_fit_visit_noise(st_race *race, st_race_workload *workload) {
    race->changes.count = 0;
    for (int32_t i = 0; i < workload->paces.count; i++) {
        const st_pace *pace = &workload->paces.items[i];
        st_timing next = pace->next < 0 ? (st_timing){0} : workload->paces.items[pace->next].timing;
        if (next.steps > 0)
            note_change(race, workload, next.time - pace->timing.time, pace->timing, next, 2);
    }
    for (int32_t i = 0; i < workload->timed.count; i++) {
        const st_race_trial_state *trial = st_trial_at(race, workload->timed.items[i]);
        for (int32_t v = 1; v < trial->visits.count; v++) {
            const st_race_visit *a = &trial->visits.items[v - 1], *b = a + 1;
            if (a->pace >= 0 && a->is_paced && b->is_paced) /* each has half a visit's of pace */
                note_change(race, workload, b->level - a->level, a->timing, b->timing, 3);
        }
    }
    workload->visit_variance = fit_variance(race, &race->changes, usual_visit_noise);
}
