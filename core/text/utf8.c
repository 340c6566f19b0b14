/* Making foreign text safe to store and to paste. */
#include "core/text/utf8.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ESCAPE_LENGTH = 4 }; /* \xNN */

/* The C0 and C1 controls, and what breaks a line or turns its direction. */
static bool is_control(uint32_t code) {
    return code < ' ' || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* By RFC 3629. */
st_character st_text_character(const char *text) {
    const unsigned char *bytes = (const unsigned char *)text;
    st_character stray = {1, bytes[0], false};
    if (bytes[0] < 0x80)
        return (st_character){1, bytes[0], !is_control(bytes[0])};
    if (bytes[0] < 0xc2 || bytes[0] > 0xf4)
        return stray;
    int length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return stray;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < least[length] || code > 0x10ffff || surrogate
               ? stray
               : (st_character){length, code, !is_control(code)};
}

/* The length of the character at `text`, or 0 if there is none. */
static int character_length(const char *text) {
    st_character next = st_text_character(text);
    return next.bytes == 1 && next.code >= 0x80 ? 0 : next.bytes;
}

bool st_text_is_utf8(const char *text) {
    while (text && *text && character_length(text) > 0)
        text += character_length(text);
    return text && !*text;
}

static int printable_length(const char *text) {
    st_character next = st_text_character(text);
    return next.printable ? next.bytes : 0;
}

static char *tame(char *text, const char *kept) {
    char *end = text;
    for (const char *at = text; *at;) {
        st_character next = st_text_character(at);
        bool stays = next.printable || strchr(kept, *at);
        for (int i = 0; i < (stays ? next.bytes : 1); i++)
            *end++ = (char)(stays ? at[i] : '?');
        at += next.bytes;
    }
    *end = '\0';
    return text;
}

char *st_text_tame(char *text) {
    return tame(text, "");
}

char *st_text_tame_lines(char *text) {
    return tame(text, "\n\t");
}

/* Within $'...', a quote or backslash cannot stand for itself either. */
static int quotable_length(const char *text) {
    return *text == '\'' || *text == '\\' ? 0 : printable_length(text);
}

static bool accepts_all(const char *text, int (*accepted_length)(const char *)) {
    for (int length; *text; text += length) {
        length = accepted_length(text);
        if (!length)
            return false;
    }
    return true;
}

static char *append_escaped(char *end, const char *text, int (*accepted_length)(const char *)) {
    while (*text) {
        int length = accepted_length(text);
        if (length)
            end = mempcpy(end, text, (size_t)length);
        else
            end += sprintf(end, "\\x%02x", (unsigned char)*text);
        text += length ? length : 1;
    }
    return end;
}

char *st_text_to_utf8(st_pool *pool, const char *text) {
    text = text ? text : "";
    if (accepts_all(text, character_length))
        return st_pool_text(pool, text, strlen(text));
    char *copy = ST_NEW(pool, char, (int64_t)strlen(text) * ESCAPE_LENGTH + 1);
    if (copy)
        append_escaped(copy, text, character_length);
    return copy;
}

static char *append_word(char *end, const char *word) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-+=%@:,./";
    if (*word && !word[strspn(word, plain)])
        return stpcpy(end, word);
    if (!accepts_all(word, printable_length))
        return stpcpy(append_escaped(stpcpy(end, "$'"), word, quotable_length), "'");
    *end++ = '\'';
    for (; *word; word++)
        end = *word == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, word, 1);
    return stpcpy(end, "'");
}

char *st_text_quote(st_pool *pool, const char *const *words, int count) {
    size_t capacity = 1;
    for (int i = 0; i < count; i++)
        capacity += strlen(words[i]) * ESCAPE_LENGTH + sizeof " $''";
    char *line = ST_NEW(pool, char, (int64_t)capacity), *end = line;
    for (int i = 0; line && i < count; i++)
        end = append_word(i ? stpcpy(end, " ") : end, words[i]);
    return line;
}

/* Reads the inside of $'...' or '...' to `*end`, and returns what follows the closing quote. */
static const char *take_quoted(const char *at, bool has_escapes, char **end) {
    while (*at && *at != '\'') {
        if (has_escapes && at[0] == '\\' && at[1] == 'x' && isxdigit((unsigned char)at[2]) &&
            isxdigit((unsigned char)at[3])) {
            *(*end)++ = (char)strtol((char[]){at[2], at[3], '\0'}, NULL, 16);
            at += ESCAPE_LENGTH;
        } else {
            *(*end)++ = *at++;
        }
    }
    return *at ? at + 1 : at;
}

bool st_text_unquote(st_pool *pool, const char *line, st_texts *words) {
    char *end = ST_NEW(pool, char, (int64_t)strlen(line) + 1); /* all words, one after another */
    for (const char *at = line + strspn(line, " "); end && *at; at += strspn(at, " ")) {
        if (!ST_PUSH(pool, words, end))
            return false;
        while (*at && *at != ' ') {
            if (at[0] == '$' && at[1] == '\'') {
                at = take_quoted(at + 2, true, &end);
            } else if (*at == '\'') {
                at = take_quoted(at + 1, false, &end);
            } else {
                at += at[0] == '\\' && at[1];
                *end++ = *at++;
            }
        }
        *end++ = '\0';
    }
    return end != NULL;
}
