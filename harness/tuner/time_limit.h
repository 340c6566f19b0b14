/* How --time-limit is shared among planning, heats and the final. */
#pragma once

#include "harness/tuner/state.h"

/* The tuning must end now, with what it has. */
bool st_time_is_up(const st_tuner *tuner);

/* The search must stop, to leave time for a race's final, or to have any result at all. */
bool st_search_must_stop(const st_tuner *tuner);

/* No more of the wave may be planned before what has been is timed. */
bool st_planning_must_pause(const st_tuner *tuner);

/* Nor may the plans that are under way be waited for. */
bool st_planning_must_stop(const st_tuner *tuner);

/* Whether the solver's candidates should wait until the quicker ones have been timed. */
bool st_solver_must_wait(const st_tuner *tuner);
