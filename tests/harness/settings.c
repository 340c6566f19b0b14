/* What must hold of every row of the table of settings, whichever are added. */
#include "harness/settings/sending.h"
#include "harness/settings/values.h"
#include "tests/support/test.h"

/* One that is not its default. */
static const char *example_of(const st_setting *row) {
    static const char *const by_kind[] = {[ST_TEXT] = "a b\xff",
                                          [ST_NUMERAL] = "1",
                                          [ST_INTEGER] = "7",
                                          [ST_POSITIVE] = "0.25",
                                          [ST_AMOUNT] = "0.25",
                                          [ST_SHARE] = "3%",
                                          [ST_SECONDS] = "1m",
                                          [ST_PATTERNS] = "a*",
                                          [ST_PHASES] = "bwd",
                                          [ST_BUDGETS] = "1GB",
                                          [ST_KNOBS] = "checkpoint=sqrt",
                                          [ST_DIMS] = "batch=3"};
    return row->choices ? st_names_at(row->choices(), row->choices().count - 1)
                        : by_kind[row->kind];
}

static st_settings with_example(st_pool *pool, const st_setting *row) {
    st_error error;
    st_settings settings;
    ASSERT_OK(st_settings_begin(pool, ST_FOR_TUNE, &settings, &error));
    ASSERT_OK(st_settings_apply(&settings, (st_given){row, example_of(row), NULL}, &error));
    if (row->kind == ST_DIMS) {
        settings.workload.dims = settings.dims.items[0].sizes.items;
        settings.workload.dim_count = 1;
    }
    return settings;
}

TEST(no_command_has_two_options_of_one_name_and_no_key_is_taken_twice) {
    ST_EACH_SETTING (row) {
        int keyed = ST_OF_WORKLOAD | ST_OF_SUITE | ST_SENT | ST_FIXED;
        ck_assert_msg(!(row->traits & keyed) || row->key, "%s needs a key", row->name);
        for (const st_setting *other = st_setting_table; other < row; other++) {
            ck_assert_msg(!(row->commands & other->commands) ||
                              !st_names_equal(row->name, other->name),
                          "%s", row->name);
            ck_assert_msg(!row->key || !other->key || !st_names_equal(row->key, other->key), "%s",
                          row->key);
        }
    }
}

TEST(every_rule_names_options_that_exist) {
    st_names names = ST_NAMES_OF_ROWS(st_setting_table, st_setting_count);
    for (int i = 0; i < st_setting_rule_count; i++) {
        ck_assert_int_ge(st_names_find(names, st_setting_rules[i].option), 0);
        ck_assert_int_ge(st_names_find(names, st_setting_rules[i].other), 0);
    }
}

TEST(every_setting_that_is_sent_arrives_as_it_was_typed) {
    ST_EACH_SETTING (row) {
        if (!(row->traits & ST_SENT))
            continue;
        st_pool pool = {0};
        st_error error;
        st_settings sent = with_example(&pool, row), arrived, usual;
        json_t *request = st_settings_to_request(&sent, "open");
        ASSERT_OK(st_settings_from_request(&pool, request, &arrived, &error));
        ASSERT_OK(st_settings_begin(&pool, ST_FOR_TUNE, &usual, &error));
        json_t *again = st_settings_to_request(&arrived, "open"),
               *plain = st_settings_to_request(&usual, "open");
        ck_assert_msg(json_equal(request, again) && !json_equal(request, plain), "%s", row->name);
        json_decref(request);
        json_decref(again);
        json_decref(plain);
        st_pool_release(&pool);
    }
}

/* --resume compares this list with what earlier releases stored. */
TEST(the_options_that_shape_a_model_keep_their_order) {
    static const char *const released[] = {
        "--dim",       "--data", "--weights",     "--model-output", "--loss",      "--class-axis",
        "--optimizer", "--lr",   "--temperature", "--alpha",        "--clip-norm", "--accumulate",
        "--freeze",    "--seed", "--recompute",   "--swap"};
    int next = 0;
    ST_EACH_SETTING (row) {
        if (!(row->traits & ST_SHAPES))
            continue;
        st_pool pool = {0};
        st_settings settings = with_example(&pool, row);
        json_t *options = st_settings_to_options(&settings, ST_SHAPES);
        ck_assert_uint_eq(json_array_size(options), 1);
        ck_assert(strncmp(json_string_value(json_array_get(options, 0)), row->name,
                          strlen(row->name)) == 0);
        next += next < ST_COUNT(released) && strcmp(row->name, released[next]) == 0;
        json_decref(options);
        st_pool_release(&pool);
    }
    ck_assert_int_eq(next, ST_COUNT(released));
}
