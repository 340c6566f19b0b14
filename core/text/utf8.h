/* Text from outside (paths, host names, arguments) is any bytes; JSON and HDF5 hold UTF-8. The
 * functions with a pool return valid UTF-8, or NULL when memory runs out. */
#pragma once

#include "core/base/pool.h"

/* Whether it is there, and can go into JSON as it is. */
bool st_text_is_utf8(const char *text);

/* A copy in which each byte that is not part of a character is spelt \xNN. NULL counts as "". */
char *st_text_to_utf8(st_pool *pool, const char *text);

/* One line that a shell splits into exactly these words. */
char *st_text_quote(st_pool *pool, const char *const *words, int count);

/* The reverse: appends the words of such a line. Nothing in it is expanded, and the words may be
 * any bytes. False when memory runs out. */
bool st_text_unquote(st_pool *pool, const char *line, st_texts *words);

typedef struct {
    int bytes; /* 1 for a byte that is part of no character */
    uint32_t code;
    bool printable; /* neither such a byte, nor anything that steers a terminal */
} st_character;

/* The character at the start of a text that is not empty. */
st_character st_text_character(const char *text);

/* Both put "?" in place of what is not printable, and return the text. The second keeps line breaks
 * and tabs. */
char *st_text_tame(char *text);
char *st_text_tame_lines(char *text);
