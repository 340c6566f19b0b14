/* A trace is what torch.fx prints for a node. */
#include "suite/onnx/changes/trace.h"

#include <stdlib.h>
#include <string.h>

/* What follows the first `mark`, or NULL. */
static const char *after(const char *text, const char *mark) {
    const char *found = text ? strstr(text, mark) : NULL;
    return found ? found + strlen(mark) : NULL;
}

bool st_trace_next_name(const char **trace, const char **name, size_t *length) {
    if (!(*name = after(*trace, "%")))
        return false;
    *length = strcspn(*name, " ,)]}%");
    *trace = *name + *length;
    return true;
}

bool st_trace_is_of(const char *trace, const char *operation) {
    const char *target = after(trace, "[target=torch.ops.aten.");
    size_t length = strlen(operation);
    return target && strncmp(target, operation, length) == 0 && target[length] == '.';
}

double st_trace_number(const char *trace, int position, double fallback) {
    const char *at = after(trace, "](args = (");
    for (int depth = 0; at && position > 0; at++) {
        depth += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
        if (!*at || depth < 0)
            return fallback;
        position -= depth == 0 && *at == ',';
    }
    if (!at)
        return fallback;
    at += strspn(at, " ");
    if (strncmp(at, "True", 4) == 0 || strncmp(at, "False", 5) == 0)
        return *at == 'T';
    char *end;
    double number = strtod(at, &end);
    return end > at ? number : fallback;
}
