/* Samples a program's live memory by kind, and lists the largest buffers at its peak. */
#include "strategies/memory_profile.h"

#include "core/text/json.h"
#include "core/text/utf8.h"

#include <stdlib.h>

enum { MAX_POINTS = 96, MAX_LARGEST = 8 };

/* The bytes that are alive during one call. */
typedef struct {
    int64_t total, by_kind[ST_MEMORY_KIND_COUNT];
} level;

static level *measure_levels(const st_program *program) {
    int32_t calls = program->instructions.count;
    level *levels = calloc((size_t)calls + 1, sizeof *levels);
    if (!levels)
        return NULL;
    for (int32_t b = 0; b < program->buffers.count; b++) {
        const st_buffer *buffer = &program->buffers.items[b];
        levels[buffer->first].by_kind[buffer->kind] += buffer->bytes;
        levels[buffer->end].by_kind[buffer->kind] -= buffer->bytes;
    }
    for (int32_t call = 0; call < calls; call++)
        for (int kind = 0; kind < ST_MEMORY_KIND_COUNT; kind++) {
            levels[call].by_kind[kind] += call > 0 ? levels[call - 1].by_kind[kind] : 0;
            levels[call].total += levels[call].by_kind[kind];
        }
    return levels;
}

static int32_t fullest_call(const level *levels, int32_t first, int32_t end) {
    int32_t fullest = first;
    for (int32_t call = first; call < end; call++)
        if (levels[call].total > levels[fullest].total)
            fullest = call;
    return fullest;
}

/* One number if it never changes, as that is so of most kinds. */
static json_t *describe_kind(const level *levels, const int32_t *points, int count, int kind) {
    int64_t first = levels[points[0]].by_kind[kind];
    bool constant = true, ok = true;
    json_t *series = json_array();
    for (int i = 0; i < count; i++) {
        int64_t bytes = levels[points[i]].by_kind[kind];
        constant &= bytes == first;
        ok &= json_array_append_new(series, json_integer(bytes)) == 0;
    }
    if (ok && !constant)
        return series;
    json_decref(series);
    return ok ? json_integer(first) : NULL;
}

static json_t *describe_buffer(const st_program *program, const st_buffer *buffer) {
    const st_tensor *tensor = buffer->tensor;
    const st_node *node =
        tensor ? tensor->producer : program->instructions.items[buffer->first].node;
    const char *name = !tensor ? NULL : tensor->source_name ? tensor->source_name : tensor->name;
    if (!name && node)
        name = *node->origin.module ? node->origin.module : node->origin.name;
    json_t *shape = tensor ? json_array() : json_null();
    for (int axis = 0; tensor && axis < tensor->shape.rank; axis++)
        shape = st_json_append(shape, json_integer(tensor->shape.sizes[axis]));
    /* clang-format off */
    return json_pack("{ss? ss? ss sI so}",
        "name", st_text_is_utf8(name) ? name : NULL,
        "operation", node ? st_op_describe(node->op)->name : NULL,
        "kind", st_memory_kind_name(buffer->kind),
        "bytes", (json_int_t)buffer->bytes,
        "shape", shape);
    /* clang-format on */
}

static json_t *describe_largest(const st_program *program, int32_t call) {
    const st_buffer *largest[MAX_LARGEST + 1]; /* sorted; the last place is for what drops out */
    int count = 0;
    for (int32_t b = 0; b < program->buffers.count; b++) {
        const st_buffer *buffer = &program->buffers.items[b];
        if (call < buffer->first || call >= buffer->end || call >= program->instructions.count)
            continue;
        int place = count;
        for (; place > 0 && largest[place - 1]->bytes < buffer->bytes; place--)
            largest[place] = largest[place - 1];
        largest[place] = buffer;
        count += count < MAX_LARGEST;
    }
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        list = st_json_append(list, describe_buffer(program, largest[i]));
    return list;
}

json_t *st_memory_profile(const st_program *program) {
    level *levels = measure_levels(program);
    if (!levels)
        return NULL;
    int64_t calls = program->instructions.count;
    int count = calls < MAX_POINTS ? (int)calls : MAX_POINTS;
    int32_t points[MAX_POINTS] = {0};
    char phases[MAX_POINTS + 1] = "";
    for (int i = 0; i < count; i++) {
        points[i] =
            fullest_call(levels, (int32_t)(calls * i / count), (int32_t)(calls * (i + 1) / count));
        phases[i] = *st_phase_name(program->instructions.items[points[i]].phase);
    }
    json_t *kinds = json_object();
    for (int kind = 0; kind < ST_MEMORY_KIND_COUNT; kind++)
        kinds = st_json_put(kinds, st_memory_kind_name(kind),
                            describe_kind(levels, points, count, kind));
    int32_t peak = fullest_call(levels, 0, (int32_t)calls);
    free(levels);
    return json_pack("{sI ss so so}", "calls", (json_int_t)calls, "phases", phases, "bytes_by_kind",
                     kinds, "largest", describe_largest(program, peak));
}
