/* The peak of memory over a row of slots, exact and soft, in a segment tree. The soft peak is
 * ln(sum of exp(beta * bytes)) / beta over the occupied slots: unlike the exact one, it falls when
 * any one of several equal peaks does. */
#pragma once

#include "core/base/pool.h"

typedef struct {
    int64_t net, peak;     /* bytes at the span's end and at most, above those at its start */
    double growth, weight; /* exp(beta * net), and the sum of exp(beta * bytes) */
} st_peak_span;

typedef struct {
    int32_t index;
    st_peak_span span;
} st_peak_saved;

typedef struct {
    st_peak_span *spans; /* the root is 1, and slot s is slot_count + s */
    int32_t slot_count;  /* a power of two */
    double beta;
    ST_LIST(st_peak_saved) saved;
} st_peaks;

bool st_peaks_create(st_peaks *peaks, int32_t slot_count, double beta, st_pool *pool);

st_peak_span st_peaks_occupied(const st_peaks *peaks, int64_t net, int64_t peak);

#define ST_PEAK_EMPTY ((st_peak_span){.growth = 1})

/* After writing slots directly. */
void st_peaks_rebuild(st_peaks *peaks);

/* Replaces slots, given in rising order. False when memory runs out. */
bool st_peaks_update(st_peaks *peaks, const st_peak_saved *changes, int32_t count, st_pool *pool);

/* Takes back the updates since `saved` was emptied. */
void st_peaks_undo(st_peaks *peaks);

double st_peaks_soft(const st_peaks *peaks);
