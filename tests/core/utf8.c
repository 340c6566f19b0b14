/* Foreign text. */
#include "core/text/utf8.h"
#include "tests/support/test.h"

#include <jansson.h>

TEST(only_bytes_outside_characters_are_escaped) {
    st_pool pool = {0};
    ck_assert_str_eq(st_text_to_utf8(&pool, "模型 \xff\xe6\xa8 é"), "模型 \\xff\\xe6\\xa8 é");
    ck_assert_str_eq(st_text_to_utf8(&pool, "\xed\xa0\x80\xc0\xaf"), "\\xed\\xa0\\x80\\xc0\\xaf");
    st_pool_release(&pool);
}

TEST(text_is_kept_exactly_when_jansson_takes_it_for_utf8) {
    int disagreements = 0;
    for (int first = 1; first < 256; first++) {
        st_pool pool = {0};
        for (int rest = 0; rest < 256 * 3; rest++) {
            char text[5] = {(char)first, (char)(rest / 3), '\x80', '\xbf'};
            text[2 + rest % 3] = '\0';
            json_t *given = json_string(text), *made = json_string(st_text_to_utf8(&pool, text));
            disagreements += !made || (given && !json_equal(given, made));
            json_decref(given);
            json_decref(made);
        }
        st_pool_release(&pool);
    }
    ck_assert_int_eq(disagreements, 0);
}

TEST(words_are_quoted_only_where_a_shell_needs_it) {
    st_pool pool = {0};
    const char *words[] = {"a=1,b", "70%", "", "it's $x", "\xff'\n"};
    ck_assert_str_eq(st_text_quote(&pool, words, ST_COUNT(words)),
                     "a=1,b 70% '' 'it'\\''s $x' $'\\xff\\x27\\x0a'");
    st_pool_release(&pool);
}
