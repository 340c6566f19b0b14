/* What counts as a secret, and where it is looked for. */
#include "harness/ranks/secrets.h"

#include "core/base/hash.h"
#include "core/text/json.h"
#include "core/text/names.h"
#include "core/text/utf8.h"
#include "harness/settings/framework.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define HIDDEN "***"
#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define SEPARATORS " \t\r\n\"'=:;,&?@/{}"

/* To hide shorter texts wherever they occur would garble ordinary words and numbers. */
enum { SHORTEST_NAMED = 6, SHORTEST_UNNAMED = 12, SHORTEST_LETTERS = 24, LONGEST_NUMBER = 5 };

/* By the end of any of its words: "HF_TOKEN", "--apikey" and "PGPASSWORD", but not "TOKENIZERS". */
static bool names_a_secret(const char *name, size_t length) {
    static const char *const endings[] = {
        "token", "secret", "password",   "passwd",      "passphrase",    "pass",   "key",
        "auth",  "bearer", "credential", "credentials", "authorization", "cookie", "signature",
        "-pwd",  "_pwd",   "_pat",       "-pin",        "_pin"};
    for (size_t end = 1; end <= length; end++) {
        if (end < length && isalpha((unsigned char)name[end]))
            continue;
        for (int i = 0; i < ST_COUNT(endings); i++) {
            size_t size = strlen(endings[i]);
            if (size <= end && strncasecmp(name + end - size, endings[i], size) == 0)
                return true;
        }
    }
    return false;
}

/* Where the value starts in "NAME=VALUE" or "--name=VALUE"; 0 in any other word. Base64 ends in "="
 * without being either. */
static size_t value_offset(const char *word) {
    size_t length = strspn(word, LOWER UPPER DIGITS "_-.");
    return length > 0 && word[length] == '=' && word[length + strspn(word + length, "=")]
               ? length + 1
               : 0;
}

static bool is_option(const char *word) {
    return word[0] == '-' &&
           (strlen(word) <= 2 || (word[1] == '-' && !word[strspn(word, LOWER "_-")]));
}

bool st_word_is_secret(const char *const *command, const char *const *word) {
    size_t offset = value_offset(*word);
    return (offset && names_a_secret(*word, offset)) ||
           (word > command && is_option(word[-1]) && !is_option(*word) &&
            names_a_secret(word[-1], strlen(word[-1])));
}

static bool is_public(const char *value) {
    return access(value, F_OK) == 0 ||
           (strlen(value) <= LONGEST_NUMBER && !value[strspn(value, DIGITS ".e-")]);
}

static bool is_shown(const char *const *command, const char *const *word) {
    return !st_word_is_secret(command, word) &&
           (is_option(*word) || st_program_exists(*word) || is_public(*word) ||
            is_public(*word + value_offset(*word)));
}

static const char *word_in_public(st_pool *pool, const char *const *command,
                                  const char *const *word) {
    if (is_shown(command, word))
        return *word;
    size_t offset = value_offset(*word);
    offset = st_word_is_secret(command, word) && !names_a_secret(*word, offset) ? 0 : offset;
    return st_pool_format(pool, "%.*s" HIDDEN, (int)offset, *word);
}

const char *st_command_in_public(st_pool *pool, const char *const *command) {
    st_texts words = {0};
    for (const char *const *word = command; *word; word++) {
        const char *shown = word_in_public(pool, command, word);
        if (!shown || !ST_PUSH(pool, &words, shown))
            return NULL;
    }
    return st_text_quote(pool, words.items, words.count);
}

static bool has_any(const char *text, size_t length, const char *characters) {
    return strcspn(text, characters) < length;
}

static bool looks_random(const char *text, size_t length) {
    return has_any(text, length, DIGITS)
               ? length >= SHORTEST_UNNAMED && has_any(text, length, LOWER UPPER)
               : length >= SHORTEST_LETTERS && has_any(text, length, LOWER) &&
                     has_any(text, length, UPPER);
}

/* A word with blanks may be a whole script, of which the secret is only a part. And in training,
 * names such as --pad-token and --sort-key are common for what is no secret. */
static bool may_be_renewed(const char *const *command, const char *const *word) {
    if (!st_word_is_secret(command, word) || strpbrk(*word, " \t\n"))
        return false;
    size_t offset = value_offset(*word);
    const char *name = offset || word == command ? *word : word[-1], *value = *word + offset;
    bool is_doubtful = strcasestr(name, "token") || strcasestr(name, "key");
    return !is_doubtful || looks_random(value, strlen(value)) || strlen(value) >= SHORTEST_LETTERS;
}

uint32_t st_command_digest(const char *const *command) {
    uint64_t hash = 0;
    for (const char *const *word = command; *word; word++)
        hash = st_hash_text(hash, may_be_renewed(command, word) ? HIDDEN : *word);
    return (uint32_t)hash;
}

typedef struct {
    st_pool *pool;
    st_secrets *secrets;
    bool out_of_memory;
} finder;

static void add(finder *self, const char *text, size_t length, bool is_named) {
    if (length >= SHORTEST_NAMED &&
        !ST_PUSH(self->pool, self->secrets, ((st_secret){text, length, is_named})))
        self->out_of_memory = true;
}

static void consider(finder *self, const char *text, size_t length, bool is_named) {
    if (is_named || looks_random(text, length))
        add(self, text, length, is_named);
}

/* A text may be a script, a URL or a header, with secrets among its pieces. The folders of a path
 * are not taken for secrets by their looks, unless it is a URL's. */
static void scan(finder *self, const char *text) {
    bool after_name = false;
    const char *address = strstr(text, "://"), *query = address ? strchr(address, '?') : NULL;
    for (const char *at = text + strspn(text, SEPARATORS); *at; at += strspn(at, SEPARATORS)) {
        size_t length = strcspn(at, SEPARATORS);
        bool in_path = at[length] == '/' || (at > text && at[-1] == '/');
        bool in_address = address && address < at;
        bool is_name = names_a_secret(at, length);
        if (in_address && at[length] == '@') /* a login */
            add(self, at, length, true);
        else if (query && query < at && at[-1] == '=')
            add(self, at, strcspn(at, "& \t\n\"'"), true);
        else if (!in_path || in_address)
            consider(self, at, length, after_name && *at != '-' && !is_name);
        after_name = is_name && at[length] != '/';
        at += length;
    }
}

/* Of a command, whatever is stored as HIDDEN may be a secret, however it looks. */
static void scan_words(finder *self, const char *const *words, bool is_command) {
    for (const char *const *word = words; *word; word++) {
        const char *value = *word + value_offset(*word);
        bool is_secret = st_word_is_secret(words, word);
        if (access(value, F_OK) == 0)
            continue;
        if (is_secret || (is_command && !is_shown(words, word)))
            add(self, value, strlen(value), is_secret);
        else if (!strchr("/.~", *value) && !strpbrk(value, " \t\n")) /* base64 has slashes */
            consider(self, value, strlen(value), false);
        scan(self, is_secret ? *word : value);
    }
}

bool st_secrets_find(st_pool *pool, const char *const *command, const char *model, const char *data,
                     st_secrets *secrets) {
    finder self = {pool, secrets, false};
    *secrets = (st_secrets){0};
    scan_words(&self, command, true);
    scan_words(&self, (const char *const *)environ, false);
    int32_t own = secrets->count;
    scan_words(&self, (const char *const[]){model ? model : "", data ? data : "", NULL}, false);
    for (int32_t i = own; i < secrets->count; i++) /* a model's name often looks like a token */
        if (!secrets->items[i].is_named)
            secrets->items[i].length = 0;
    return !self.out_of_memory;
}

/* How much of the text's start spells the secret, perhaps with escapes as in a URL; or 0. */
static size_t match(const char *text, const st_secret *secret) {
    size_t length = 0;
    for (size_t i = 0; i < secret->length; i++) {
        char escape[4] = "";
        if (text[length] == '%')
            snprintf(escape, sizeof escape, "%%%02x", (unsigned char)secret->text[i]);
        if (*escape && strncasecmp(text + length, escape, 3) == 0)
            length += 3;
        else if (text[length++] != secret->text[i])
            return 0;
    }
    return length;
}

/* HIDDEN is shorter than any secret. */
static const char *hide(st_pool *pool, const st_secrets *secrets, bool only_named,
                        const char *text) {
    char *copy = ST_NEW(pool, char, (int64_t)strlen(text) + 1), *end = copy;
    while (copy && *text) {
        size_t longest = 0;
        for (int32_t i = 0; i < secrets->count; i++) {
            const st_secret *each = &secrets->items[i];
            size_t length = each->is_named || !only_named ? match(text, each) : 0;
            longest = length > longest ? length : longest;
        }
        end = longest ? stpcpy(end, HIDDEN) : mempcpy(end, text, 1);
        text += longest ? longest : 1;
    }
    return copy;
}

const char *st_secrets_hide(st_pool *pool, const st_secrets *secrets, const char *text) {
    return hide(pool, secrets, true, text);
}

static bool hide_in_value(st_pool *pool, const st_secrets *secrets, bool only_named,
                          json_t *value) {
    bool hidden = true;
    for (size_t i = 0; hidden && i < json_array_size(value); i++)
        hidden = hide_in_value(pool, secrets, only_named, json_array_get(value, i));
    if (!json_is_string(value))
        return hidden;
    const char *text = hide(pool, secrets, only_named, json_string_value(value));
    return text && (text = st_text_to_utf8(pool, text)) && json_string_set(value, text) == 0;
}

/* A name may well look like a token, so only sentences lose what merely looks like one. */
static bool hide_in_reply(st_pool *pool, const st_secrets *secrets, json_t *reply) {
    static const char *const sentences[] = {"message",     "details",     "warnings", "notices",
                                            "device_note", "description", "reason"};
    static const char *const parts[] = {"error", "plan", "summary"};
    static const char *const lists[] = {"rows", "skipped"};
    static const char *const names[] = {"workload", "runner", "device_name", "libraries"};
    bool hidden = true;
    for (int i = 0; hidden && i < ST_COUNT(sentences); i++)
        hidden = hide_in_value(pool, secrets, false, json_object_get(reply, sentences[i]));
    for (int i = 0; hidden && i < ST_COUNT(names); i++)
        hidden = hide_in_value(pool, secrets, true, json_object_get(reply, names[i]));
    for (int i = 0; hidden && reply && i < ST_COUNT(parts); i++)
        hidden = hide_in_reply(pool, secrets, json_object_get(reply, parts[i]));
    for (int i = 0; i < ST_COUNT(lists); i++) {
        const json_t *list = json_object_get(reply, lists[i]);
        for (size_t k = 0; hidden && k < json_array_size(list); k++)
            hidden = hide_in_reply(pool, secrets, json_array_get(list, k));
    }
    return hidden;
}

bool st_reply_hide_secrets(const char *const *command, const json_t *open, json_t *reply) {
    st_pool pool = {0};
    st_secrets secrets;
    bool hidden = st_secrets_find(&pool, command, json_string_value(json_object_get(open, "model")),
                                  json_string_value(json_object_get(open, "data")), &secrets) &&
                  hide_in_reply(&pool, &secrets, reply);
    st_pool_release(&pool);
    return hidden;
}
