/* The median and its distribution-free confidence interval. */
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
