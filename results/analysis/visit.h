/* One loading and timing of a plan, as a comparison sees it. All levels are logarithms of times, so
 * that noise is relative. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { ST_BEFORE, ST_AFTER, ST_SIDES } st_side;

/* The columns of /samples/ that tell how busy the machine was. NaN where it was not measured. */
typedef struct {
    double waiting_share, neighbour_share, stolen_share;
} st_load;

/* A visit of so many steps can show how they go up and down. */
enum { ST_LONG_VISIT_STEPS = 12 };

typedef struct {
    int32_t steps, spikes; /* lone steps far above the others */
    double level;          /* of the median step */
    double mean_over_median;
    double variance;    /* of a step, by a measure that ignores outliers */
    double correlation; /* of neighbouring steps */
    /* These three are 0 unless the visit is long. */
    double jitter; /* the deviation of a step from its neighbours */
    double dip;    /* how far its calmest few steps in a row are below `level` */
    double burst;  /* how far its highest steady stretch is above those */
    st_load load;
    bool disturbed; /* the machine was busy, so its time is only an upper bound */
} st_visit_summary;

/* `ms` has at least one time, all above zero and in the order of their steps. It is overwritten;
 * `scratch` is as long. The load is left unmeasured. */
st_visit_summary st_summarize_visit(double *ms, int32_t count, double *scratch);
