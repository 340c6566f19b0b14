/* Parsing and printing JSON without enough memory. */
#include "core/text/json_io.h"
#include "tests/allocations/sweep.h"
#include "tests/support/test.h"

#include <stdio.h>

typedef struct {
    char text[512];
    st_pool pool;
    const char *printed;
} round_trip;

static st_status parse_and_print(void *context, st_error *error) {
    round_trip *self = context;
    json_t *value;
    if (!st_json_parse(self->text, &value))
        return ST_OUT_OF_MEMORY(error);
    if (!value)
        return ST_FAIL(error, ST_BAD_INPUT, "it takes the text for malformed");
    self->printed = st_json_print(&self->pool, value, JSON_COMPACT);
    json_decref(value);
    return self->printed ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static uint64_t compare_texts(void *context, st_status status) {
    round_trip *self = context;
    test_expect(status != ST_OK || strcmp(self->printed, self->text) == 0, "the text has changed");
    st_pool_release(&self->pool);
    return 0;
}

/* Whatever the sizes at which jansson's buffers grow, some token ends at each. */
TEST(json_with_tokens_of_any_length_comes_back_unchanged_or_not_at_all) {
    round_trip self = {0};
    for (int length = 1; length <= 70; length++) {
        snprintf(self.text, sizeof self.text, "{\"n\":1%0*d,\"%0*d\":[\"\\\"%0*d\"]}", length % 18,
                 7, length, 7, length, 7);
        char name[32];
        snprintf(name, sizeof name, "tokens of length %d", length);
        test_sweep(&(test_work){name, &self, parse_and_print, .conclude = compare_texts});
    }
}

TEST(only_one_whole_object_or_array_is_parsed) {
    static const char *const malformed[] = {"", "1", "\"a\"", "{", "{},{}", "{}],[{}", "[\"\\"};
    for (int i = 0; i < ST_COUNT(malformed); i++) {
        json_t *value;
        ck_assert(st_json_parse(malformed[i], &value));
        ck_assert_msg(!value, "%s was parsed", malformed[i]);
    }
}
