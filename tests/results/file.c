/* Replacing files. */
#include "results/store/file.h"
#include "tests/support/results.h"
#include "tests/support/test.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void assert_contents(const char *path, const char *expected) {
    size_t length;
    char *contents = read_whole_file(path, &length);
    ck_assert_str_eq(contents, expected);
    free(contents);
}

TEST(a_write_that_fails_leaves_the_old_file_and_nothing_else) {
    st_error error;
    enter_scratch_folder();
    ASSERT_OK(st_file_replace("out", "old", 3, &error));
    limit_file_size(4);
    st_status status = st_file_replace("out", "much longer", 11, &error);
    limit_file_size(-1);
    ASSERT_FAILS(status, ST_FAILED, "cannot write out: File too large");
    assert_contents("out", "old");
    ck_assert_int_eq(count_files(), 1);
}

TEST(replacing_follows_a_link_and_keeps_the_permissions) {
    st_error error;
    enter_scratch_folder();
    write_whole_file("real", "old", 3);
    ck_assert(chmod("real", 0640) == 0 && symlink("real", "link") == 0);
    ASSERT_OK(st_file_replace("link", "new", 3, &error));
    assert_contents("real", "new");
    struct stat info;
    ck_assert(stat("real", &info) == 0 && (info.st_mode & 0777) == 0640);
    ck_assert(st_file_same("link", "./real") && !st_file_same("real", "."));
}

TEST(checking_a_path_names_the_cause_and_leaves_nothing) {
    st_error error;
    enter_scratch_folder();
    ASSERT_OK(st_file_check_writable("out", &error));
    ASSERT_FAILS(st_file_check_writable("no/out", &error), ST_BAD_INPUT, "No such file");
    ASSERT_FAILS(st_file_check_writable(".", &error), ST_BAD_INPUT, "Is a directory");
    ASSERT_FAILS(st_file_check_writable("", &error), ST_BAD_INPUT, "cannot write");
    ck_assert_int_eq(count_files(), 0);
}
