/* Adds up the contributions to a gradient. */
#include "suite/gradients/terms.h"

#include "core/build.h"

#include <stdlib.h>

static int axis_of(const st_gradient_term *term) {
    return term->slice ? (int)term->slice->attributes.slice.axis : -1;
}

static int64_t start_of(const st_gradient_term *term) {
    return term->slice ? term->slice->attributes.slice.start : 0;
}

/* Whole terms first, then slices by axis and start. Ids make the order the same everywhere. */
static int compare_terms(const void *left, const void *right) {
    const st_gradient_term *a = left, *b = right;
    if (axis_of(a) != axis_of(b))
        return axis_of(a) - axis_of(b);
    if (start_of(a) != start_of(b))
        return start_of(a) < start_of(b) ? -1 : 1;
    return a->slice ? a->slice->id - b->slice->id : a->gradient->id - b->gradient->id;
}

static bool is_unbroken(const st_gradient_term *term) {
    return term->slice->attributes.slice.step == 1 || st_size(term->gradient, axis_of(term)) == 1;
}

static int64_t end_of(const st_gradient_term *term) {
    return start_of(term) + st_size(term->gradient, axis_of(term));
}

/* How many terms from the first are unbroken slices of one axis that do not overlap. */
static int count_side_by_side(const st_gradient_term *terms, int count) {
    int run = 1;
    while (run < count && terms[0].slice && is_unbroken(&terms[0]) &&
           axis_of(&terms[run]) == axis_of(&terms[0]) && is_unbroken(&terms[run]) &&
           start_of(&terms[run]) >= end_of(&terms[run - 1]))
        run++;
    return run;
}

static st_tensor *join(st_graph *graph, st_pool *scratch, const st_tensor *tensor,
                       const st_gradient_term *terms, int count) {
    st_tensor **parts = ST_NEW(scratch, st_tensor *, 2 * (int64_t)count + 1);
    if (!parts)
        return st_graph_out_of_memory(graph);
    int axis = axis_of(&terms[0]), part_count = 0;
    for (int i = 0; i <= count; i++) {
        st_shape gap = tensor->shape;
        gap.sizes[axis] = (i < count ? start_of(&terms[i]) : st_size(tensor, axis)) -
                          (i > 0 ? end_of(&terms[i - 1]) : 0);
        if (gap.sizes[axis] > 0)
            parts[part_count++] = st_filled(graph, ST_F32, gap, 0);
        if (i < count)
            parts[part_count++] = terms[i].gradient;
    }
    return st_concat(graph, parts, part_count, axis);
}

static st_tensor *widen(st_graph *graph, const st_tensor *tensor, const st_gradient_term *term) {
    if (!term->slice)
        return term->gradient;
    return st_pad(graph, term->gradient, axis_of(term), start_of(term),
                  st_size(tensor, axis_of(term)), term->slice->attributes.slice.step);
}

st_tensor *st_gradient_sum(st_graph *graph, st_pool *scratch, const st_tensor *tensor,
                           st_gradient_terms *terms) {
    st_tensor **whole = ST_NEW(scratch, st_tensor *, terms->count);
    if (!whole)
        return st_graph_out_of_memory(graph);
    qsort(terms->items, (size_t)terms->count, sizeof *terms->items, compare_terms);
    int whole_count = 0;
    for (int first = 0; first < terms->count;) {
        const st_gradient_term *next = &terms->items[first];
        int run = count_side_by_side(next, terms->count - first);
        whole[whole_count++] =
            run > 1 ? join(graph, scratch, tensor, next, run) : widen(graph, tensor, next);
        first += run;
    }
    return st_add_n(graph, whole, whole_count);
}
