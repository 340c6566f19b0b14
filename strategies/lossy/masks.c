/* `unstructured` and `2:4`. The weight and its mask get sources that look at the original weight
 * when they are read, a piece at a time. */
#include "strategies/lossy/patterns.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE = 1 << 16, DIGIT_BITS = 16, DIGITS = 1 << DIGIT_BITS };

/* An element goes if its magnitude is below this, or equal with an index below `ties_end`. */
typedef struct {
    bool known;
    uint32_t magnitude;
    int64_t ties_end;
} threshold;

typedef struct {
    st_source source;
    const st_tensor *original;
    bool gives_mask;
    int64_t going;  /* unstructured: how many elements */
    threshold *cut; /* and where that puts the line, found at the first read */
    int64_t stride; /* 2:4: between the elements of a four; else 0 */
} pruned;

/* A float's bits without the sign are ordered as its magnitude is. */
static uint32_t magnitude_of(const float *value) {
    uint32_t bits;
    memcpy(&bits, value, sizeof bits);
    return bits & INT32_MAX;
}

typedef struct {
    float piece[PIECE];
    int64_t counts[DIGITS];
} selector;

/* Radix selection: passes 0 and 1 find the two halves of the magnitude, and pass 2 the ties. `left`
 * is how many must go among those that match what is known so far. */
static st_status select_pass(const pruned *self, selector *work, int pass, int64_t *left,
                             st_error *error) {
    threshold *cut = self->cut;
    int64_t total = st_elements(self->original);
    memset(work->counts, 0, sizeof work->counts);
    for (int64_t first = 0; first < total; first += PIECE) {
        int64_t count = total - first < PIECE ? total - first : PIECE;
        ST_TRY(st_tensor_read(self->original, first, count, work->piece, error));
        for (int64_t i = 0; i < count; i++) {
            uint32_t found = magnitude_of(&work->piece[i]);
            if (pass == 0)
                work->counts[found >> DIGIT_BITS]++;
            else if (pass == 1)
                work->counts[found % DIGITS] += found >> DIGIT_BITS == cut->magnitude;
            else if (found == cut->magnitude && (*left)-- > 0)
                cut->ties_end = first + i + 1;
        }
    }
    uint32_t digit = 0;
    for (; pass < 2 && work->counts[digit] < *left; digit++)
        *left -= work->counts[digit];
    if (pass < 2)
        cut->magnitude = cut->magnitude << DIGIT_BITS | digit;
    return ST_OK;
}

static st_status find_threshold(const pruned *self, st_error *error) {
    selector *work = malloc(sizeof *work);
    st_status status = work ? ST_OK : ST_OUT_OF_MEMORY(error);
    int64_t left = self->going;
    *self->cut = (threshold){0};
    for (int pass = 0; pass < 3 && status == ST_OK; pass++)
        status = select_pass(self, work, pass, &left, error);
    free(work);
    self->cut->known = status == ST_OK;
    return status;
}

/* `value` is element `index`, and has the rest of its four round it. */
static bool is_kept(const pruned *self, const float *value, int64_t index) {
    uint32_t own = magnitude_of(value);
    if (!self->stride)
        return own > self->cut->magnitude ||
               (own == self->cut->magnitude && index >= self->cut->ties_end);
    int64_t place = index / self->stride % 4;
    int larger = 0;
    for (int64_t other = 0; other < 4; other++) {
        uint32_t theirs = magnitude_of(value + (other - place) * self->stride);
        larger += theirs > own || (theirs == own && other < place);
    }
    return larger < 2;
}

static st_status read_pruned(const st_source *source, int64_t first, int64_t count, void *elements,
                             st_error *error) {
    const pruned *self = (const pruned *)source;
    if (!self->stride && !self->cut->known)
        ST_TRY(find_threshold(self, error));
    int64_t block = self->stride ? 4 * self->stride : 1;
    int64_t start = first / block * block, end = (first + count + block - 1) / block * block;
    float *values = malloc((size_t)(end - start + 1) * sizeof *values);
    st_status status = values ? st_tensor_read(self->original, start, end - start, values, error)
                              : ST_OUT_OF_MEMORY(error);
    for (int64_t i = 0; status == ST_OK && i < count; i++) {
        const float *value = &values[first - start + i];
        bool kept = is_kept(self, value, first + i);
        if (self->gives_mask)
            ((uint8_t *)elements)[i] = kept;
        else
            ((float *)elements)[i] = kept ? *value : 0;
    }
    free(values);
    return status;
}

static pruned describe(const st_prunable *weight, st_pruning pruning) {
    const st_shape *shape = &weight->parameter->shape;
    int64_t elements = st_shape_elements(shape);
    pruned how = {.source = {read_pruned}};
    if (pruning.pattern == ST_PRUNE_UNSTRUCTURED) {
        how.going = llround(pruning.sparsity * (double)elements);
    } else if (weight->summed_axis >= 0 && shape->sizes[weight->summed_axis] % 4 == 0) {
        how.going = elements / 2;
        how.stride = st_shape_span(shape, weight->summed_axis + 1, shape->rank);
    }
    return how;
}

st_status st_prune_by_mask(st_graph *graph, const st_prunables *weights, st_pruning pruning,
                           int64_t *gone, st_error *error) {
    for (int32_t i = 0; i < weights->count; i++) {
        st_tensor *parameter = weights->items[i].parameter;
        pruned how = describe(&weights->items[i], pruning);
        if (how.going == 0)
            continue;
        how.original = st_pool_copy(&graph->pool, parameter, 1, sizeof *parameter);
        how.cut = ST_NEW(&graph->pool, threshold, 1);
        pruned *sources = st_pool_copy(&graph->pool, (pruned[]){how, how}, 2, sizeof how);
        if (!how.original || !how.cut || !sources)
            return ST_OUT_OF_MEMORY(error);
        sources[1].gives_mask = true;
        parameter->value = NULL;
        parameter->source = &sources[0].source;
        parameter->mask = &sources[1].source;
        *gone += how.going;
    }
    return ST_OK;
}
