/* Matches typed names, and suggests by edit distance. */
#include "core/text/names.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { MAX_COMPARED = 63 }; /* longer texts get no suggestion */

static const char *skip_separators(const char *text) {
    return text + strspn(text, "-_ \t");
}

/* Lower case, without separators. Returns the length, or -1 if it is too long. */
static int fold(const char *text, char folded[MAX_COMPARED + 1]) {
    int length = 0;
    for (text = skip_separators(text); *text; text = skip_separators(text + 1)) {
        if (length == MAX_COMPARED)
            return -1;
        folded[length++] = (char)tolower((unsigned char)*text);
    }
    folded[length] = '\0';
    return length;
}

static int smaller(int a, int b) {
    return a < b ? a : b;
}

/* Insertions, deletions, changes and swaps of neighbours (optimal string alignment). */
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
    unsigned char cost[MAX_COMPARED + 1][MAX_COMPARED + 1] = {{0}};
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            int best = i + j;
            if (i > 0 && j > 0)
                best = smaller(smaller(cost[i - 1][j], cost[i][j - 1]) + 1,
                               cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = smaller(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (unsigned char)best;
        }
    }
    return cost[a_length][b_length];
}

const char *st_names_at(st_names names, int index) {
    return *(const char *const *)((const char *)names.first + (size_t)index * names.stride);
}

bool st_names_equal(const char *a, const char *b) {
    for (;; a++, b++) {
        a = skip_separators(a);
        b = skip_separators(b);
        if (!*a || tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return *a == *b;
    }
}

int st_names_find(st_names names, const char *text) {
    for (int i = 0; i < names.count; i++)
        if (st_names_equal(st_names_at(names, i), text))
            return i;
    return -1;
}

const char *st_names_nearest(st_names names, const char *text) {
    char typed[MAX_COMPARED + 1] = "";
    char name[MAX_COMPARED + 1] = "";
    int typed_length = fold(text, typed);
    const char *nearest = NULL;
    int best = MAX_COMPARED;
    for (int i = 0; i < names.count && typed_length > 0; i++) {
        int length = fold(st_names_at(names, i), name);
        if (length <= 0)
            continue;
        int distance = edit_distance(typed, typed_length, name, length);
        int shared = smaller(typed_length, length);
        bool same_start = shared >= 3 && memcmp(typed, name, (size_t)shared) == 0;
        if (distance < best && (same_start || distance <= (shared + 2) / 3)) {
            best = distance;
            nearest = st_names_at(names, i);
        }
    }
    return nearest;
}

void st_names_join(st_names names, char *text, size_t capacity) {
    size_t used = 0;
    text[0] = '\0';
    for (int i = 0; i < names.count && used < capacity; i++)
        used += (size_t)snprintf(text + used, capacity - used, "%s%s", i ? ", " : "",
                                 st_names_at(names, i));
}

st_status st_names_parse(st_names names, const char *what, const char *text, int *index,
                         st_error *error) {
    int found = st_names_find(names, text);
    if (found >= 0) {
        *index = found;
        return ST_OK;
    }
    char choices[1024];
    st_names_join(names, choices, sizeof choices);
    const char *nearest = st_names_nearest(names, text);
    const char *lead = names.count == 1 ? "only choice is" : "choices are";
    if (nearest)
        return ST_FAIL(error, ST_BAD_INPUT, "unknown %s \"%.200s\"; did you mean \"%s\"? The %s %s",
                       what, text, nearest, lead, choices);
    return ST_FAIL(error, ST_BAD_INPUT, "unknown %s \"%.200s\"; the %s %s", what, text, lead,
                   choices);
}
