/* The median and its interval. */
#include "results/analysis/statistics.h"
#include "core/base/pool.h"
#include "tests/support/test.h"

#include <math.h>

TEST(the_median_is_the_middle_value_or_the_mean_of_two) {
    ck_assert_double_eq(st_median((double[]){9, 1, 4}, 3), 4);
    ck_assert_double_eq(st_median((double[]){9, 1, 4, 2}, 4), 3);
    ck_assert(isnan(st_median(NULL, 0)) && isnan(st_estimate_median(NULL, 0).low));
}

/* The largest k with P(binomial(count, 1/2) < k) <= 0.025, in exact integers; and 1 below six. */
static const struct {
    int count, rank;
} sign_test[] = {{1, 1}, {5, 1}, {6, 1}, {8, 1}, {9, 2}, {20, 6}, {100, 40}, {2000, 956}};

TEST_EACH(the_interval_lies_between_the_ranks_of_the_sign_test, ST_COUNT(sign_test)) {
    int count = sign_test[iteration].count, rank = sign_test[iteration].rank;
    double values[2000];
    for (int i = 0; i < count; i++)
        values[i] = count - i;
    st_estimate estimate = st_estimate_median(values, count);
    ck_assert_double_eq(estimate.low, rank);
    ck_assert_double_eq(estimate.high, count + 1 - rank);
}
