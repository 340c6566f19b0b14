/* Units, names and error messages. */
#include "core/base/pool.h"
#include "core/text/names.h"
#include "core/text/units.h"
#include "tests/support/test.h"

TEST(sizes_parse_in_binary_and_decimal_units) {
    static const struct {
        const char *text;
        int64_t bytes;
    } sizes[] = {{"1500000", 1500000}, {"512MiB", 536870912}, {" 1.5 gb ", 1500000000},
                 {"2G", 2147483648},   {"1e3", 1000},         {"64kB", 64000}};
    st_error error;
    for (int i = 0; i < ST_COUNT(sizes); i++) {
        int64_t bytes = 0;
        ASSERT_OK(st_parse_bytes(sizes[i].text, &bytes, &error));
        ck_assert_int_eq(bytes, sizes[i].bytes);
    }
}

TEST(what_is_no_size_is_refused) {
    static const char *const texts[] = {"",    "MiB", "-1",    "0",    "1,5GB",
                                        "nan", "inf", "1e400", "0x10", "3 GB more"};
    st_error error;
    int64_t bytes;
    for (int i = 0; i < ST_COUNT(texts); i++)
        ASSERT_FAILS(st_parse_bytes(texts[i], &bytes, &error), ST_BAD_INPUT, texts[i]);
}

TEST(a_size_rounded_up_can_be_retyped_as_a_budget) {
    st_error error;
    for (int64_t bytes = 1; bytes < INT64_C(1) << 50; bytes += 1 + bytes / 37) {
        int64_t retyped = 0;
        ASSERT_OK(st_parse_bytes(st_format_bytes_up(bytes).text, &retyped, &error));
        ck_assert(retyped >= bytes && retyped <= bytes + bytes / 99 + 1);
    }
}

TEST(integers_and_durations_are_checked) {
    st_error error;
    int64_t integer;
    double seconds = 0;
    ASSERT_FAILS(st_parse_integer("3.5", 0, 9, &integer, &error), ST_BAD_INPUT, "whole number");
    ASSERT_FAILS(st_parse_integer("99999999999999999999", 0, INT64_MAX, &integer, &error),
                 ST_BAD_INPUT, "out of range");
    ASSERT_OK(st_parse_seconds("1.5h", &seconds, &error));
    ck_assert_double_eq(seconds, 5400);
    ck_assert_str_eq(st_format_seconds(200).text, "3 min 20 s");
}

TEST(durations_are_read_as_people_and_slurm_write_them) {
    static const struct {
        const char *text;
        double seconds;
    } taken[] = {
        {"90", 90},           {"500ms", 0.5},       {"1h30m", 5400},  {" 1H 30 min ", 5400},
        {"2 days", 172800},   {"1m30.5s", 90.5},    {"1e-3s", 0.001}, {"10:00", 600},
        {"00:10:00", 600},    {"36:00:01", 129601}, {"1-12", 129600}, {"1-00:30", 88200},
        {"1-00:00:00", 86400}};
    static const char *const refused[] = {"",          "0",    "00:00", "-5",    "1h30",
                                          "30m1h",     "1h1h", "inf",   "0x10s", "1:2:3:4",
                                          "1-2:3:4:5", "1:",   "1-",    "h"};
    st_error error;
    double seconds = 0;
    for (int i = 0; i < ST_COUNT(taken); i++) {
        ASSERT_OK(st_parse_seconds(taken[i].text, &seconds, &error));
        ck_assert_double_eq(seconds, taken[i].seconds);
    }
    for (int i = 0; i < ST_COUNT(refused); i++)
        ASSERT_FAILS(st_parse_seconds(refused[i], &seconds, &error), ST_BAD_INPUT,
                     "not a duration");
}

TEST(only_near_names_are_suggested) {
    static const char *const choices[] = {"swapping_heuristics", "manual", "run"};
    st_names names = ST_NAMES(choices, ST_COUNT(choices));
    ck_assert_int_eq(st_names_find(names, "SwappingHeuristics"), 0);
    ck_assert_int_eq(st_names_find(names, "manua"), -1);
    ck_assert_str_eq(st_names_nearest(names, "manaul"), "manual");
    ck_assert_str_eq(st_names_nearest(names, "swap"), "swapping_heuristics");
    ck_assert_ptr_null(st_names_nearest(names, "zebra"));
}

TEST(a_long_message_is_cut_between_characters) {
    st_error error;
    char text[4001] = "";
    for (int i = 0; i < 4000; i += 2)
        memcpy(text + i, "\xc3\xa9", 3);
    st_error_set(&error, ST_FAILED, "%s", text);
    st_error_locate(&error, "odd");
    ck_assert_str_eq(error.message + strlen(error.message) - 5, "\xc3\xa9...");
}
