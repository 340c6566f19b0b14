/* Makes a workload from what the user typed. */
#pragma once

#include "suite/workload.h"

/* Reads the model, without its weights, and checks the data's names, types and shapes. */
st_status st_workload_create(const st_workload_spec *spec, st_workload **workload, st_error *error);
void st_workload_destroy(st_workload *workload);
