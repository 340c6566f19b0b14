/* One visit: how many steps to ask for, which of them count, and what time they come to. */
#include "harness/race/state.h"

#include <math.h>

enum { LEAST_STEPS = 2, MOST_STEPS = 5, MOST_CHEAP_STEPS = 20 };

/* A visit has at least this much of steps, and as much as its loading takes. */
static const double least_warmup_ms = 5, least_timed_ms = 12;

/* In deviations of a step: how far one must be from the others to be unsettled, or an outlier. */
static const double unsettled_margin = 3.5, outlier_margin = 4;

/* What first steps must lag by on average for all to get more warm-up, and in deviations of that.
 */
static const double least_lag = 0.01, lag_margin = 3;

int64_t st_steps_for(const st_race *race, int32_t number, double ms, int64_t least, int64_t most) {
    const st_race_trial_state *trial = st_trial_at(race, number);
    if (trial->unpredicted && race->workloads[trial->workload].timed.count == 0)
        return least;
    double level = isnan(trial->level) ? trial->predicted : trial->level;
    double step_ms = trial->work * exp(level + race->workloads[trial->workload].usual_pace);
    return (int64_t)fmin((double)most, fmax((double)least, ceil(ms / step_ms)));
}

st_visit_request st_request_visit(const st_race *race, int32_t number, double precise) {
    const st_race_trial_state *trial = st_trial_at(race, number);
    const st_race_workload *workload = &race->workloads[trial->workload];
    double warmup = fmax((double)st_steps_for(race, number, least_warmup_ms, 1, MOST_STEPS),
                         fmax((double)workload->warmup, (double)trial->warmup));
    double least =
        fmin(MOST_STEPS, fmax(LEAST_STEPS, round(workload->step_variance / st_square(precise))));
    double timed_ms = fmax(least_timed_ms, workload->loading_ms);
    return (st_visit_request){
        number, race->options.warmup >= 0 ? race->options.warmup : (int64_t)warmup,
        st_steps_for(race, number, timed_ms, (int64_t)least, MOST_CHEAP_STEPS), 0};
}

/* A first step that is slower by too little to show in one visit shows in many together. Spikes and
 * bursts are as likely to hit a last step, and are clipped. */
static void note_lag(st_race_workload *workload, double lag) {
    double deviation = sqrt(2 * workload->step_variance);
    workload->lag.sum += fmax(-2 * deviation, fmin(lag, 2 * deviation));
    double mean = workload->lag.sum / ++workload->lag.count;
    if (mean < least_lag || mean < lag_margin * deviation / sqrt(workload->lag.count) ||
        workload->warmup >= ST_MOST_WARMUP)
        return;
    workload->warmup++;
    workload->lag.sum = workload->lag.count = 0;
}

void st_note_steps(st_race *race, st_race_workload *workload, int rank, const double *times,
                   int64_t count) {
    workload->steps_taken += race->ranks[rank].request.warmup + count;
    for (int64_t i = 1; i < count; i++)
        ST_RACE_PUSH(race, &workload->jitters,
                     (st_difference){st_square(times[i] - times[i - 1]) / 2, 0});
    if (count > 1 && race->ranks[rank].request.warmup == workload->warmup &&
        race->ranks[rank].role != ST_OPENING)
        note_lag(workload, times[0] - times[count - 1]);
}

/* What disturbs a machine slows it, so of two middle steps the faster is trusted. */
st_timing st_time_steps(st_race *race, const st_race_workload *workload, const double *times,
                        int64_t count) {
    race->scratch.count = 0;
    for (int64_t i = 0; i < count; i++)
        ST_RACE_PUSH(race, &race->scratch, times[i]);
    double middle = st_quantile(race->scratch.items, race->scratch.count, 0.5), sum = 0;
    int32_t steps = 0;
    for (int64_t i = 0; i < count; i++) {
        if (fabs(times[i] - middle) <= outlier_margin * sqrt(workload->step_variance)) {
            sum += times[i];
            steps++;
        }
    }
    return steps > 0 ? (st_timing){sum / steps, steps} : (st_timing){times[0], 1};
}

int64_t st_count_unsettled(st_race *race, const st_race_workload *workload, const double *times,
                           int64_t count) {
    int64_t last = (count + 2) / 3, unsettled = 0;
    double settled = st_time_steps(race, workload, times + count - last, last).time;
    while (unsettled < count - 1 &&
           times[unsettled] > settled + unsettled_margin * sqrt(workload->step_variance))
        unsettled++;
    return unsettled;
}
