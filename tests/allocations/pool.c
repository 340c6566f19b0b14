/* The other sweeps fail a pool's calls from outside. This one fails what the pool itself asks for.
 */
#include "core/base/pool.h"
#include "tests/allocations/sweep.h"
#include "tests/support/test.h"

#include <stdio.h>

enum { TEXTS = 300 }; /* enough for several slabs, and for a list that outgrows them */

typedef struct {
    st_pool pool;
    st_texts texts;
} numerals;

static st_status list_numerals(void *context, st_error *error) {
    numerals *self = context;
    for (int i = 0; i < TEXTS; i++) {
        const char *text = st_pool_format(&self->pool, "%d", i);
        if (!text || !ST_PUSH(&self->pool, &self->texts, text))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

static uint64_t check_numerals(void *context, st_status status) {
    (void)status;
    numerals *self = context;
    int32_t count = self->texts.count;
    for (int32_t i = 0; i < count; i++) {
        char expected[16];
        snprintf(expected, sizeof expected, "%d", i);
        test_expect(strcmp(self->texts.items[i], expected) == 0, "the list is damaged");
    }
    st_pool_release(&self->pool);
    *self = (numerals){0};
    return (uint64_t)count;
}

TEST(a_pool_that_runs_out_of_memory_keeps_what_it_has) {
    numerals self = {0};
    test_sweep(&(test_work){"a pool", &self, list_numerals, check_numerals, true});
}
