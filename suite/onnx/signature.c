/* Reads the notes that PyTorch's dynamo exporter leaves. */
#include "suite/onnx/review.h"

#include <string.h>

#define LINE_BREAK "\\x0a" /* as a printable text has it */

/* The signature has lines such as these:
 *
 *     p_fc_weight: PARAMETER target='fc.weight'
 *     x: USER_INPUT
 *
 * This collects the quoted names that follow `marker`. */
static bool read_targets(st_pool *pool, const char *text, const char *marker, st_texts *targets) {
    for (const char *at = text; at && (at = strchr(at, ':')); at++) {
        if (strncmp(at, marker, strlen(marker)) != 0)
            continue;
        const char *start = at + strlen(marker);
        const char *target = st_pool_text(pool, start, strcspn(start, "'"));
        if (!target || !ST_PUSH(pool, targets, target))
            return false;
    }
    return true;
}

/* And this the words that come before it. */
static bool read_placeholders(st_pool *pool, const char *text, const char *marker,
                              st_texts *placeholders) {
    for (const char *at = text; at && (at = strchr(at, ':')); at++) {
        if (strncmp(at, marker, strlen(marker)) != 0)
            continue;
        const char *word = at;
        while (word > text && !strchr(" \\", word[-1]))
            word--;
        if (word > text && strncmp(word - 1, LINE_BREAK, strlen(LINE_BREAK)) == 0)
            word += strlen(LINE_BREAK) - 1;
        const char *placeholder = st_pool_text(pool, word, at - word);
        if (!placeholder || !ST_PUSH(pool, placeholders, placeholder))
            return false;
    }
    return true;
}

bool st_onnx_read_signature(st_pool *pool, const char *text, st_onnx_signature *signature) {
    static const char parameter[] = ": PARAMETER target='";
    *signature = (st_onnx_signature){0};
    bool ok = read_targets(pool, text, parameter, &signature->parameters) &&
              read_targets(pool, text, ": BUFFER target='", &signature->buffers) &&
              read_placeholders(pool, text, parameter, &signature->placeholders) &&
              read_placeholders(pool, text, ": USER_INPUT", &signature->inputs) &&
              read_placeholders(pool, text, ": USER_OUTPUT", &signature->outputs);
    for (int32_t i = 0; ok && i < signature->parameters.count; i++) {
        const char *name = signature->parameters.items[i];
        ok = st_map_put(pool, &signature->is_parameter, name, (void *)name);
    }
    return ok;
}

size_t st_onnx_owner_length(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? (size_t)(dot - name) : 0;
}

bool st_onnx_next_listed(const char **list, const char **name, size_t *length) {
    const char *first = *list ? strchr(*list, '\'') : NULL;
    const char *end = first ? strchr(first + 1, '\'') : NULL;
    if (!end)
        return false;
    *name = first + 1;
    *length = (size_t)(end - *name);
    *list = end + 1;
    return true;
}
