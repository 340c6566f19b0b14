/* What `fit` predicts, as text: what it holds for, and a table for each number of ranks. */
#pragma once

#include "harness/lead/prediction.h"

void st_print_predicted_peaks(const st_prediction *prediction);
