/* Unit tests on libcheck. A test registers itself, and runs in a process of its own.
 * CK_RUN_CASE=name runs one. */
#pragma once

#include "core/base/error.h"

#include <check.h>
#include <string.h>

void test_register(const TTest *test, int count);

/* Runs the body `count` times, with `iteration` from 0. */
#define TEST_EACH(name, count)                                                                     \
    static void name(int iteration);                                                               \
    __attribute__((constructor)) static void register_##name(void) {                               \
        static const TTest test = {#name, name, __FILE__, __LINE__};                               \
        test_register(&test, count);                                                               \
    }                                                                                              \
    static void name(int iteration __attribute__((unused)))

#define TEST(name) TEST_EACH(name, 1)

/* These two expect an `st_error error` in scope, which the call is given. */
#define ASSERT_OK(call) ck_assert_msg((call) == ST_OK, "%s: %s", #call, error.message)

#define ASSERT_FAILS(call, expected_status, expected_text)                                         \
    do {                                                                                           \
        ck_assert_int_eq(call, expected_status);                                                   \
        ck_assert_msg(strstr(error.message, expected_text), "\"%s\" is not in: %s", expected_text, \
                      error.message);                                                              \
    } while (0)
