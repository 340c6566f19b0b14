/* Both make sure that jansson never has to grow a buffer while it holds something that matters. */
#include "core/text/json_io.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A string is taken to be one token, and so is whatever stands between two. */
static size_t longest_token(const char *text) {
    size_t longest = 0, length = 0;
    for (const char *at = text; *at; at++) {
        bool escapes = at[0] == '\\' && at[1];
        length = *at == '"' ? 0 : length + 1 + escapes;
        longest = length > longest ? length : longest;
        at += escapes;
    }
    return longest;
}

/* The parser keeps one buffer for all tokens. So it is given ["   ",text], where the blanks make
 * the buffer large enough, and losing some of them does no harm. Their number is odd, which keeps
 * the closing quote away from the powers of two at which the buffer grows. */
bool st_json_parse(const char *text, json_t **value) {
    text = text ? text : "";
    enum { MARGIN = 4 }; /* for quotes, and for the character that ends a number */
    size_t blanks = (longest_token(text) + MARGIN) | 1,
           size = blanks + strlen(text) + sizeof "[\"\",]";
    char *padded = malloc(size);
    *value = NULL;
    if (!padded)
        return false;
    memset(stpcpy(padded, "[\""), ' ', blanks);
    stpcpy(stpcpy(stpcpy(padded + 2 + blanks, "\","), text), "]");
    errno = 0;
    json_t *pair = json_loads(padded, 0, NULL), *second = json_array_get(pair, 1);
    bool had_memory = pair || errno != ENOMEM; /* jansson's own error may blame the text */
    if (json_array_size(pair) == 2 && (json_is_object(second) || json_is_array(second)))
        *value = json_incref(second);
    json_decref(pair);
    free(padded);
    return had_memory;
}

char *st_json_print(st_pool *pool, const json_t *value, size_t flags) {
    size_t length = value ? json_dumpb(value, NULL, 0, flags) : 0;
    char *text = length > 0 ? ST_NEW(pool, char, (int64_t)length + 1) : NULL;
    return text && json_dumpb(value, text, length, flags) == length ? text : NULL;
}
