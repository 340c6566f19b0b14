/* The `main` of every unit test program. */
#include "tests/support/rounds.h"
#include "tests/support/test.h"

#include <stdlib.h>

enum { TIMEOUT_SECONDS = 120, EVERY_ROUND_SECONDS = 3600 };

static Suite *suite;

void test_register(const TTest *test, int count) {
    if (!suite)
        suite = suite_create("steptune");
    TCase *group = tcase_create(test->name);
    tcase_set_timeout(group, test_wants_every_round() ? EVERY_ROUND_SECONDS : TIMEOUT_SECONDS);
    tcase_add_loop_test(group, test, 0, count);
    suite_add_tcase(suite, group);
}

int main(void) {
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
