/* --resume: whether the run that is asked for now is the one that the results began. */
#pragma once

#include "harness/settings/workloads.h"
#include "harness/tuner/survey.h"

/* Fails, naming what differs, unless these are the results of those workloads. Gives the survey the
 * budgets that it had then. */
st_status st_resume(st_workloads *workloads, st_results *results, st_survey *survey,
                    st_error *error);
