/* There is no best so far until one trial is ok. So the limit waits for that if a plan that fits is
 * at hand, but not for such a plan to turn up. */
#include "harness/tuner/time_limit.h"

#include <math.h>

/* Shares of a race's time: when its search stops, and when the planning of its baselines does. */
static const double end_of_heats = 0.7, end_of_baselines = 0.8;

/* However short the limit, planning gets this long to find something to time. */
static const double least_planning_seconds = 3;

/* Infinity without a limit. */
static double time_at(const st_tuner *tuner, double share) {
    double limit = tuner->settings->time_limit_seconds;
    return limit > 0 ? tuner->options.start_seconds + share * limit : INFINITY;
}

static double end_of_search(const st_tuner *tuner) {
    return time_at(tuner, tuner->race ? end_of_heats : 1);
}

static bool has_had_least_planning(const st_tuner *tuner) {
    return tuner->has_result ||
           tuner->now_seconds >= tuner->planning.first_seconds + least_planning_seconds;
}

bool st_time_is_up(const st_tuner *tuner) {
    const st_planning *planning = &tuner->planning;
    return tuner->now_seconds >= time_at(tuner, 1) &&
           (tuner->has_result ||
            (planning->is_on && !planning->has_fit && has_had_least_planning(tuner)));
}

bool st_search_must_stop(const st_tuner *tuner) {
    return tuner->now_seconds >= end_of_search(tuner);
}

/* A wave may take half of the time that the search has left. */
bool st_planning_must_pause(const st_tuner *tuner) {
    const st_planning *planning = &tuner->planning;
    if (!planning->is_on || !has_had_least_planning(tuner))
        return false;
    if (planning->is_last)
        return tuner->now_seconds >= time_at(tuner, end_of_baselines);
    return (tuner->has_result && st_search_must_stop(tuner)) ||
           (planning->has_fit &&
            tuner->now_seconds >= (planning->wave_seconds + end_of_search(tuner)) / 2);
}

bool st_planning_must_stop(const st_tuner *tuner) {
    return st_planning_must_pause(tuner) && (!tuner->has_result || st_search_must_stop(tuner));
}

bool st_solver_must_wait(const st_tuner *tuner) {
    return isfinite(time_at(tuner, 1)) && !tuner->has_result && tuner->planning.has_fit;
}
