/* Statistics of timings. Timings are skewed and have outliers, so nothing here assumes a shape. */
#pragma once

#include <stdint.h>

typedef struct {
    double median;
    double low, high; /* hold the true median with a probability of at least 95% */
} st_estimate;

/* The deviation of normal errors, over the median of their absolute values. */
#define ST_MEDIAN_TO_DEVIATION 1.4826

static inline double st_square(double x) {
    return x * x;
}

/* Both sort `values` in place, and give NaN where there are none. */
double st_median(double *values, int64_t count);

/* One of the values, which it sorts too: the lower where the share falls between two. */
double st_quantile(double *values, int64_t count, double share);

/* The quantile of Student's distribution that matches this one of the normal distribution. For at
 * least three degrees of freedom. */
double st_student_t(double normal, double degrees);

/* The interval lies between two of the values, chosen by the sign test. Fewer than six values
 * cannot reach 95%, and get their whole range. */
st_estimate st_estimate_median(double *values, int64_t count);
