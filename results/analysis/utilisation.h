/* How fast a device got through a step's FLOPs, and what share of its peak that is: the model FLOPs
 * utilisation of Chowdhery et al. (2022). Recomputation is not counted, so it lowers both. */
#pragma once

#include "core/program.h"
#include "results/results.h"

/* What is not known is NaN. */
typedef struct {
    double tflops_per_second;
    double peak_tflops_per_second, share_of_peak;
} st_utilisation;

/* `flops` are one device's, and 0 if nobody counted them. `device_name` is as the driver gives it.
 * Only a whole card of a listed kind has a peak. */
st_utilisation st_utilisation_of(double flops, double step_ms, const char *device_name,
                                 st_precision precision);

/* Sets the `tflops_per_second` and `share_of_peak` of a trial of this run. It gets no share if the
 * ranks have different cards, or if an outside runner was left to choose the precision. False when
 * memory runs out. */
bool st_set_utilisation(const st_results *results, st_trial_row *trial);
