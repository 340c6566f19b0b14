/* Synthetic data: random, but valid for the model. Like a file, it is one stream of samples,
 * whatever the size of the batches. */
#include "core/base/hash.h"
#include "core/normals.h"
#include "core/random.h"
#include "suite/data/data.h"

static bool is_index(const st_feed *feed, int64_t element) {
    return feed->ranges && feed->ranges[element].high != INT64_MAX;
}

/* An integer that indexes no table is taken for part of a mask, and is 1: "attend to this". */
static st_range range_to_draw_from(const st_feed *feed, int64_t element) {
    if (feed->classes > 0)
        return (st_range){0, feed->classes - 1};
    if (!is_index(feed, element))
        return (st_range){1, 1};
    st_range range = feed->ranges[element];
    /* Rows that an offset skips, as for padding, are not meant to be reached. */
    if (range.low < 0 && range.high >= 0)
        range.low = 0;
    return range;
}

static int64_t draw(st_range range, uint64_t key, uint64_t element) {
    if (range.high <= range.low)
        return range.low;
    uint64_t choices = (uint64_t)(range.high - range.low) + 1;
    return range.low + (int64_t)(st_random_key(key, element) % choices);
}

/* Positions count along the last axis, as far as their table goes. */
static int64_t draw_integer(const st_feed *feed, uint64_t key, uint64_t number, int64_t element) {
    st_range range = range_to_draw_from(feed, element);
    const st_shape *shape = &feed->type.shape;
    if (feed->purpose != ST_INPUT_POSITIONS || shape->rank == 0)
        return draw(range, key, number);
    int64_t position = element % shape->sizes[shape->rank - 1];
    if (!is_index(feed, element))
        return position;
    return range.high > range.low ? range.low + position % (range.high - range.low + 1) : range.low;
}

static void draw_floats(const st_feed *feed, uint64_t key, uint64_t start, int64_t first,
                        int64_t count, float *values) {
    bool is_mask = feed->purpose == ST_INPUT_MASK;
    if (!is_mask)
        st_random_normals(key, start, count, 1, values);
    for (int64_t i = 0; (is_mask || feed->ranges) && i < count; i++) {
        if (is_index(feed, first + i))
            values[i] = (float)draw_integer(feed, key, start + i, first + i);
        else if (is_mask)
            values[i] = 1;
    }
}

void st_feed_synthesise(const st_feed *feed, uint64_t seed, int64_t batch, int64_t first,
                        int64_t count, void *elements) {
    uint64_t stream = st_hash_text(seed, feed->role == ST_ROLE_TARGET ? "target" : "input");
    uint64_t key = st_hash_text(stream, feed->name);
    uint64_t start = (uint64_t)batch * (uint64_t)st_shape_elements(&feed->type.shape) + first;
    if (feed->type.dtype == ST_F32) {
        draw_floats(feed, key, start, first, count, elements);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        if (feed->type.dtype == ST_I64)
            ((int64_t *)elements)[i] = draw_integer(feed, key, start + i, first + i);
        else
            ((uint8_t *)elements)[i] = 1;
    }
}
