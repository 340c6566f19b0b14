/* Statistics of timings. Timings are skewed and have outliers, so nothing here assumes a shape. */
#pragma once

#include <stdint.h>

typedef struct {
    double median;
    double low, high; /* hold the true median with a probability of at least 95% */
} st_estimate;

/* Both sort `values` in place, and give NaN where there are none. */
double st_median(double *values, int64_t count);

/* The interval lies between two of the values, chosen by the sign test. Fewer than six values
 * cannot reach 95%, and get their whole range. */
st_estimate st_estimate_median(double *values, int64_t count);
