/* A section for the parameters, and one for each reason not to train a tensor. */
#include "harness/cli/print/inventory.h"

#include "core/base/map.h"
#include "core/text/json.h"
#include "core/text/units.h"
#include "harness/cli/print/output.h"

#include <stdlib.h>
#include <string.h>

enum { TRAINED_ROWS = 20, UNTRAINED_ROWS = 8, NAME_COLUMNS = 44 };

json_t *st_type_to_json(st_type type) {
    json_t *shape = json_array();
    for (int axis = 0; axis < type.shape.rank; axis++)
        shape = st_json_append(shape, json_integer(type.shape.sizes[axis]));
    return json_pack("{ss so}", "type", st_dtype_name(type.dtype), "shape", shape);
}

static json_t *tensor_to_json(const char *name, st_type type) {
    return st_json_merge(json_pack("{so}", "name", st_json_text(name)), st_type_to_json(type));
}

json_t *st_inventory_to_json(const st_workload *workload) {
    json_t *trained = json_array(), *untrained = json_array();
    json_int_t count = 0;
    for (int32_t id = 0; id < workload->forward->tensors.count; id++) {
        const st_tensor *tensor = workload->forward->tensors.items[id];
        if (tensor->role != ST_ROLE_PARAMETER)
            continue;
        json_t *object = tensor_to_json(tensor->name, (st_type){tensor->dtype, tensor->shape});
        if (tensor->source_name)
            object = st_json_put(object, "source_name", st_json_text(tensor->source_name));
        trained = st_json_append(trained, object);
        count += st_elements(tensor);
    }
    for (int32_t i = 0; i < workload->untrained.count; i++) {
        const st_untrained *tensor = &workload->untrained.items[i];
        untrained = st_json_append(
            untrained, st_json_put(tensor_to_json(tensor->name, tensor->type), "reason",
                                   json_string(st_untrained_reasons[tensor->reason].name)));
    }
    return json_pack("{sI so so}", "parameter_count", count, "parameters", trained, "untrained",
                     untrained);
}

typedef struct {
    const char *name, *pattern; /* of the first tensor */
    st_shape shape;
    int32_t position, tensors;
    int64_t bytes;
} row;

typedef struct {
    st_map by_pattern;
    ST_LIST(row *) rows;
    int32_t tensors;
    int64_t elements, bytes;
} section;

/* A number that ends a name, or a part of it after a dot, becomes a star. */
static const char *pattern_of(st_pool *pool, const char *name) {
    char *pattern = st_pool_text(pool, name, strlen(name)), *to = pattern;
    for (const char *at = name; pattern && *at;) {
        size_t digits = at == name || strchr("._", at[-1]) ? strspn(at, "0123456789") : 0;
        bool counts =
            digits > 0 && (!at[digits] || (at[digits] == '.' && (at == name || at[-1] == '.')));
        *to++ = (char)(counts ? '*' : *at);
        at += counts ? digits : 1;
    }
    if (pattern)
        *to = '\0';
    return pattern;
}

static bool add(st_pool *pool, section *to, const char *name, st_type type) {
    const char *pattern = pattern_of(pool, name);
    const char *key =
        pattern ? st_pool_format(pool, "%s %s", pattern, st_format_shape(&type.shape).text) : NULL;
    if (!key)
        return false;
    row *same = st_map_get(&to->by_pattern, key);
    if (!same) {
        same = st_pool_copy(pool, &(row){name, pattern, type.shape, to->rows.count, 0, 0}, 1,
                            sizeof(row));
        if (!same || !st_map_put(pool, &to->by_pattern, key, same) ||
            !ST_PUSH(pool, &to->rows, same))
            return false;
    }
    int64_t elements = st_shape_elements(&type.shape),
            bytes = elements * st_dtype_bytes(type.dtype);
    same->tensors++;
    same->bytes += bytes;
    to->tensors++;
    to->elements += elements;
    to->bytes += bytes;
    return true;
}

static int by_falling_size(const void *left, const void *right) {
    const row *a = *(const row *const *)left, *b = *(const row *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a->position - b->position;
}

static void print_section(const char *label, const char *why, section *listed, int most_rows) {
    putchar('\n');
    st_print_field(label, "%s in %d tensor%s (%s): %s",
                   st_format_count((double)listed->elements).text, listed->tensors,
                   st_plural(listed->tensors), st_format_bytes(listed->bytes).text, why);
    if (listed->rows.count > most_rows)
        qsort(listed->rows.items, (size_t)listed->rows.count, sizeof(row *), by_falling_size);
    int32_t left = listed->tensors;
    for (int32_t i = 0; i < listed->rows.count && i < most_rows; i++) {
        const row *each = listed->rows.items[i];
        st_print_name(each->tensors > 1 ? each->pattern : each->name, NAME_COLUMNS);
        int column = 2 + NAME_COLUMNS + printf(" %10s  ", st_format_bytes(each->bytes).text);
        if (each->tensors > 1)
            column += printf("%d x ", each->tensors);
        st_print_wrapped(st_format_shape(&each->shape).text, column);
        left -= each->tensors;
    }
    if (left > 0)
        printf("  and %d more, none larger; --json lists all\n", left);
}

st_status st_inventory_print(const st_workload *workload, st_error *error) {
    st_pool pool = {0};
    section trained = {0}, untrained[ST_UNTRAINED_COUNT] = {0};
    bool ok = true;
    for (int32_t id = 0; ok && id < workload->forward->tensors.count; id++) {
        const st_tensor *tensor = workload->forward->tensors.items[id];
        if (tensor->role == ST_ROLE_PARAMETER)
            ok = add(&pool, &trained, tensor->name, (st_type){tensor->dtype, tensor->shape});
    }
    for (int32_t i = 0; ok && i < workload->untrained.count; i++) {
        const st_untrained *tensor = &workload->untrained.items[i];
        ok = add(&pool, &untrained[tensor->reason], tensor->name, tensor->type);
    }
    if (ok)
        print_section("Parameters", "trained", &trained, TRAINED_ROWS);
    for (int reason = 0; ok && reason < ST_UNTRAINED_COUNT; reason++)
        if (untrained[reason].tensors > 0)
            print_section("Untrained", st_untrained_reasons[reason].meaning, &untrained[reason],
                          UNTRAINED_ROWS);
    st_pool_release(&pool);
    return ok ? ST_OK : ST_OUT_OF_MEMORY(error);
}
