/* A first run with enough memory finds the right result, and where each allocation is made. */
#include "tests/allocations/sweep.h"

#include "core/base/hash.h"
#include "core/base/pool.h"
#include "tests/allocations/allocator.h"
#include "tests/support/rounds.h"
#include "tests/support/test.h"

#include <fcntl.h>
#include <hdf5.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* The two builds try different allocations. */
#ifdef __SANITIZE_ADDRESS__
enum { POINTS_PER_SITE = 1, SEED = 1 };
#else
enum { POINTS_PER_SITE = 3, SEED = 2 };
#endif

typedef struct {
    uintptr_t site;
    int64_t number;
} point;

typedef struct {
    st_pool pool;
    ST_LIST(point) points;
} survey;

static char run_in_hand[256];

/* Unlike an assertion, it costs nothing while it holds. */
void test_expect(bool holds, const char *otherwise) {
    if (holds)
        return;
    fprintf(stderr, "%s: %s. The allocation was made in:\n", run_in_hand, otherwise);
    test_allocator_print_failure();
    ck_abort_msg("%s: %s", run_in_hand, otherwise);
}

uint64_t test_hash_json(uint64_t hash, json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT);
    test_expect(text, "a result is missing");
    hash = st_hash_text(hash, text);
    free(text);
    json_decref(value);
    return hash;
}

/* Grows when a file is left open, since a new descriptor takes the lowest number that is free. */
static int64_t open_files(void) {
    int descriptor = open("/", O_RDONLY);
    close(descriptor);
    return descriptor + H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL & ~H5F_OBJ_DATATYPE);
}

static void note_point(void *observer, const void *call_site) {
    survey *self = observer;
    if (!ST_PUSH(&self->pool, &self->points, (point){(uintptr_t)call_site, self->points.count}))
        abort();
}

static uint64_t run_with_enough(const test_work *work, survey *found) {
    st_error error;
    snprintf(run_in_hand, sizeof run_in_hand, "%s, with enough memory", work->name);
    test_allocator allocator = {-1, -1, work->within_pools, note_point, found};
    test_allocator_begin(&allocator);
    st_status status = work->attempt(work->context, &error);
    test_allocator_end();
    ck_assert_msg(status == ST_OK, "%s: %s", run_in_hand, error.message);
    ck_assert_int_gt(found->points.count, 0);
    return work->conclude(work->context, status);
}

static void run_short(const test_work *work, int64_t number, bool for_good, uint64_t expected) {
    snprintf(run_in_hand, sizeof run_in_hand, "%s, failing allocation %" PRId64 "%s", work->name,
             number, for_good ? " and all after it" : "");
    int64_t blocks = test_allocator_live_blocks(), files = open_files();
    st_error error = {ST_OK, "it failed without a message"};
    test_allocator allocator = {number, for_good ? INT64_MAX : number + 1,
                                .within_pools = work->within_pools};
    test_allocator_begin(&allocator);
    st_status status = work->attempt(work->context, &error);
    test_expect(test_allocator_end() > number, "the work does not allocate as it did before");
    test_expect(status == ST_OK || (status == ST_NO_MEMORY && error.status == status &&
                                    strstr(error.message, "memory")),
                error.message);
    uint64_t result = work->conclude(work->context, status);
    test_expect(status != ST_OK || result == expected, "it succeeded, but with another result");
    test_expect(test_allocator_live_blocks() == blocks, "it leaked memory");
    test_expect(open_files() == files, "it left a file open");
}

static int by_site(const void *left, const void *right) {
    const point *a = left, *b = right;
    if (a->site != b->site)
        return a->site < b->site ? -1 : 1;
    return a->number < b->number ? -1 : 1;
}

void test_sweep(const test_work *work) {
    survey found = {0};
    uint64_t expected = run_with_enough(work, &found);
    point *points = found.points.items;
    int32_t count = found.points.count;
    qsort(points, (size_t)count, sizeof *points, by_site);
    for (int32_t first = 0, end = 0; first < count; first = end) {
        while (end < count && points[end].site == points[first].site)
            end++;
        int32_t stride = test_wants_every_round() ? 1 : (end - first - 1) / POINTS_PER_SITE + 1;
        uint64_t start = st_hash_integer(SEED, points[first].number) % (uint64_t)stride;
        for (int32_t i = first + (int32_t)start; i < end; i += stride) {
            run_short(work, points[i].number, false, expected);
            run_short(work, points[i].number, true, expected);
        }
    }
    if (test_wants_every_round())
        printf("%s: failed each of %d allocations\n", work->name, count);
    st_pool_release(&found.pool);
}
