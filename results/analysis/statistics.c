/* Quantiles, and the median's distribution-free confidence interval. */
#include "results/analysis/statistics.h"

#include <math.h>
#include <stdlib.h>

static int compare_numbers(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double st_median(double *values, int64_t count) {
    if (count <= 0)
        return NAN;
    qsort(values, (size_t)count, sizeof *values, compare_numbers);
    return count % 2 ? values[count / 2] : (values[count / 2 - 1] + values[count / 2]) / 2;
}

double st_quantile(double *values, int64_t count, double share) {
    return isnan(st_median(values, count)) ? NAN : values[(int64_t)(share * (double)(count - 1))];
}

/* Fisher's expansion (Abramowitz and Stegun, 26.7.5). */
double st_student_t(double normal, double degrees) {
    double z2 = normal * normal;
    double terms[] = {(z2 + 1) / 4, ((5 * z2 + 16) * z2 + 3) / 96,
                      (((3 * z2 + 19) * z2 + 17) * z2 - 15) / 384};
    return normal * (1 + (terms[0] + (terms[1] + terms[2] / degrees) / degrees) / degrees);
}

/* The number of values below the true median is binomial(count, 1/2). Dropping k values from an
 * end misses the median there with probability P(X <= k), which must stay within 2.5%. */
static int64_t values_to_drop(int64_t count) {
    double log_probability = -(double)count * log(2.0); /* in logarithms: 2^-count underflows */
    double tail = exp(log_probability);
    for (int64_t dropped = 0;; dropped++) {
        log_probability += log((double)(count - dropped) / (double)(dropped + 1));
        tail += exp(log_probability);
        if (tail > 0.025)
            return dropped;
    }
}

st_estimate st_estimate_median(double *values, int64_t count) {
    if (count <= 0)
        return (st_estimate){NAN, NAN, NAN};
    double median = st_median(values, count);
    int64_t dropped = values_to_drop(count);
    return (st_estimate){median, values[dropped], values[count - 1 - dropped]};
}
