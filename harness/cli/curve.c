/* Prints the curve, within 80 columns. */
#include "harness/cli/curve.h"

#include "core/text/units.h"
#include "harness/cli/ranking.h"
#include "results/analysis/curve.h"

#include <inttypes.h>
#include <stdio.h>

void st_print_curve(const st_trial_row *trials, int32_t count, const st_results *results) {
    printf("\nThe best plan for each budget:\n%12s%12s%12s%8s\n", "budget", "planned", "ms a step",
           "trial");
    for (int32_t first = 0; first < count;) {
        st_curve_point point;
        first += st_curve_point_of(trials + first, count - first, results, &point);
        printf("%12s", st_format_bytes(point.first->budget_bytes).text);
        if (point.best)
            printf("%12s%12s%8" PRId64 "\n", st_format_bytes(point.best->planned_peak_bytes).text,
                   st_format_ms(point.best->step_ms).text, point.best->id);
        else if (point.outcome == ST_OUTCOME_IMPOSSIBLE)
            printf("    no plan can exist below %s\n",
                   st_format_bytes(point.bounded->lower_bound_bytes).text);
        else
            printf("    no plan found\n");
    }
}
