/* --resume: whether the run that is asked for now is the one that the results began. */
#pragma once

#include "harness/cli/job.h"

/* Fails, naming what differs, unless the job is the one whose results these are. Gives the survey
 * the budgets that it had then. */
st_status st_resume(st_pool *pool, const st_job_list *job, const st_results *results,
                    st_survey *survey, st_error *error);
