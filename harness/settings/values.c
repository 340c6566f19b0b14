/* A parser for each kind of setting. */
#include "harness/settings/values.h"

#include "core/program.h"

#include <string.h>

static st_status parse_switch(const char *text, bool *value, st_error *error) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    int index = 1;
    if (text)
        ST_TRY(st_names_parse(ST_NAMES(words, ST_COUNT(words)), "value", text, &index, error));
    *value = index % 2;
    return ST_OK;
}

static st_status parse_amount(const st_setting *row, const char *text, double *value,
                              st_error *error) {
    ST_TRY(st_parse_number(text, value, error));
    if (row->kind == ST_POSITIVE && *value <= 0)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is not above 0", text);
    if (row->high && (*value < 0 || *value > (double)row->high))
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is not from 0 to %d", text, (int)row->high);
    return *value < 0 ? ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is negative", text) : ST_OK;
}

static st_status parse_share(st_pool *pool, const st_setting *row, const char *text, double *share,
                             st_error *error) {
    size_t length = strcspn(text, "%");
    bool percent = text[length] && !text[length + 1];
    const char *number = percent ? st_pool_text(pool, text, length) : text;
    if (!number)
        return ST_OUT_OF_MEMORY(error);
    if (st_parse_number(number, share, error) != ST_OK || *share < 0)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is not a share of the %s, such as 2%% or 0.02",
                       text, row->what);
    if (row->high && !percent && *share > (double)row->high)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" would be %g%%; did you mean %s%%?", text,
                       100 * *share, text);
    *share /= percent ? 100 : 1;
    return ST_OK;
}

static st_status parse_seconds(const st_setting *row, const char *text, double *seconds,
                               st_error *error) {
    ST_TRY(st_parse_seconds(text, seconds, error));
    if (*seconds < (double)row->low)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is too short; give at least %ds", text,
                       (int)row->low);
    return ST_OK;
}

/* The array is replaced by one twice as long whenever its count is a power of two. */
static st_status add_pattern(st_pool *pool, const char *text, st_globs *globs, st_error *error) {
    const char **patterns = (const char **)globs->patterns;
    if ((globs->count & (globs->count - 1)) == 0) {
        if (!(patterns = ST_NEW(pool, const char *, 2 * (int64_t)globs->count + 1)))
            return ST_OUT_OF_MEMORY(error);
        for (int i = 0; i < globs->count; i++)
            patterns[i] = globs->patterns[i];
    }
    patterns[globs->count++] = text;
    globs->patterns = patterns;
    return ST_OK;
}

typedef st_status item_parser(st_settings *settings, const char *item, void *context,
                              st_error *error);

static st_status parse_list(st_settings *settings, const char *list, item_parser *parse,
                            void *context, st_error *error) {
    char *rest = st_pool_text(settings->pool, list, strlen(list));
    if (!rest)
        return ST_OUT_OF_MEMORY(error);
    while (rest)
        ST_TRY(parse(settings, strsep(&rest, ","), context, error));
    return ST_OK;
}

static st_status add_phase(st_settings *settings, const char *item, void *phases, st_error *error) {
    (void)settings;
    st_phase phase;
    ST_TRY(st_phase_parse(item, &phase, error));
    *(int *)phases |= 1 << phase;
    return ST_OK;
}

/* "1,500,000" must not pass for three budgets. */
static st_status add_budget(st_settings *settings, const char *item, void *list, st_error *error) {
    st_budget budget;
    ST_TRY(st_budget_parse(item, &budget, error));
    if (strchr(list, ',') && strspn(item, " 0123456789") == strlen(item) && budget.bytes < 1000)
        return ST_FAIL(error, ST_BAD_INPUT, "in \"%s\", commas part budgets, and %s bytes is none",
                       (const char *)list, item);
    return ST_PUSH(settings->pool, &settings->budgets, budget) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

typedef struct {
    const st_setting *row;
    st_counts *counts;
} counts_context;

static st_status add_count(st_settings *settings, const char *item, void *context,
                           st_error *error) {
    const counts_context *own = context;
    st_counts *counts = own->counts;
    int64_t count;
    ST_TRY(st_parse_integer(item, own->row->low, own->row->high, &count, error));
    int32_t place = 0;
    while (place < counts->count && counts->items[place] < count)
        place++;
    if (place < counts->count && counts->items[place] == count)
        return ST_OK;
    if (!ST_PUSH(settings->pool, counts, count))
        return ST_OUT_OF_MEMORY(error);
    memmove(counts->items + place + 1, counts->items + place,
            (size_t)(counts->count - 1 - place) * sizeof count);
    counts->items[place] = count;
    return ST_OK;
}

static st_status parse_budgets(st_settings *settings, const char *text, st_error *error) {
    if (settings->budget_layer != settings->layer || settings->command != ST_FOR_TUNE)
        settings->budgets.count = 0;
    settings->budget_layer = settings->layer;
    return parse_list(settings, text, add_budget, (void *)text, error);
}

static st_status parse_knobs(st_settings *settings, const char *text, st_error *error) {
    st_space named = {0};
    ST_TRY(st_space_set(&named, text, error));
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++) {
        if (named.counts[knob] && settings->knob_layers[knob] != settings->layer) {
            settings->listed.counts[knob] = 0;
            settings->knob_layers[knob] = settings->layer;
        }
    }
    return st_space_set(&settings->listed, text, error);
}

static st_status add_size(st_settings *settings, const char *item, void *context, st_error *error) {
    st_dim_list *list = context;
    const char *size = st_pool_format(settings->pool, "%s=%s", list->name, item);
    for (int32_t i = 0; size && i < list->sizes.count; i++)
        if (strcmp(list->sizes.items[i], size) == 0)
            return ST_OK;
    return size && ST_PUSH(settings->pool, &list->sizes, size) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

/* The runner checks the name and the sizes, since it knows the model's axes. */
static st_status parse_dims(st_settings *settings, const char *text, st_error *error) {
    const char *equals = strrchr(text, '=');
    if (!equals)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is not NAME=N, as in batch=8", text);
    st_dim_list named = {.name = st_pool_text(settings->pool, text, (size_t)(equals - text))};
    int32_t i = 0;
    while (named.name && i < settings->dims.count &&
           strcmp(settings->dims.items[i].name, named.name) != 0)
        i++;
    if (!named.name ||
        (i == settings->dims.count && !ST_PUSH(settings->pool, &settings->dims, named)))
        return ST_OUT_OF_MEMORY(error);
    st_dim_list *list = &settings->dims.items[i];
    list->sizes.count = list->layer == settings->layer ? list->sizes.count : 0;
    list->layer = settings->layer;
    return parse_list(settings, equals + 1, add_size, list, error);
}

static st_status parse(st_settings *settings, const st_setting *row, const char *text,
                       st_error *error) {
    void *field = &ST_SETTING(char, settings, row);
    int index = 0;
    switch (row->kind) {
    case ST_SWITCH:
        return parse_switch(text, field, error);
    case ST_WORD:
        ST_TRY(st_names_parse(row->choices(), row->what, text, &index, error));
        text = st_names_at(row->choices(), index);
        break;
    case ST_NUMERAL:
        ST_TRY(st_parse_integer(text, row->low, row->high, &(int64_t){0}, error));
        break;
    case ST_TEXT:
        break;
    case ST_CHOICE:
        return st_names_parse(row->choices(), row->what, text, field, error);
    case ST_INTEGER:
        return st_parse_integer(text, row->low, row->high, field, error);
    case ST_POSITIVE:
    case ST_AMOUNT:
        return parse_amount(row, text, field, error);
    case ST_SHARE:
        return parse_share(settings->pool, row, text, field, error);
    case ST_SECONDS:
        return parse_seconds(row, text, field, error);
    case ST_PATTERNS:
        return add_pattern(settings->pool, text, field, error);
    case ST_PHASES:
        return parse_list(settings, text, add_phase, field, error);
    case ST_COUNTS:
        *(st_counts *)field = (st_counts){0};
        return parse_list(settings, text, add_count, &(counts_context){row, field}, error);
    case ST_BUDGETS:
        return parse_budgets(settings, text, error);
    case ST_KNOBS:
        return parse_knobs(settings, text, error);
    case ST_DIMS:
        return parse_dims(settings, text, error);
    }
    *(const char **)field = text;
    return ST_OK;
}

st_status st_settings_begin(st_pool *pool, int command, st_settings *settings, st_error *error) {
    *settings = (st_settings){.pool = pool, .command = command, .layer = 1};
    ST_EACH_SETTING (row) {
        if (row->usual)
            ST_TRY(parse(settings, row, row->usual, error));
        else if (row->unset != 0 && row->kind == ST_INTEGER)
            ST_SETTING(int64_t, settings, row) = (int64_t)row->unset;
        else if (row->unset != 0)
            ST_SETTING(double, settings, row) = row->unset;
    }
    return ST_PUSH(pool, &settings->budgets, (st_budget){.kind = ST_BUDGET_DEFAULT})
               ? ST_OK
               : ST_OUT_OF_MEMORY(error);
}

st_status st_settings_apply(st_settings *settings, st_given given, st_error *error) {
    if (!ST_PUSH(settings->pool, &settings->given, given))
        return ST_OUT_OF_MEMORY(error);
    if (given.row->kind == ST_TEXT && !*given.value)
        return ST_FAIL(error, ST_BAD_INPUT, "%s needs a value, as in %s %s", given.row->name,
                       given.row->name, given.row->value);
    return parse(settings, given.row, given.value, error);
}

const st_given *st_settings_given(const st_settings *settings, const char *name) {
    for (int32_t i = settings->given.count - 1; i >= 0; i--)
        if (strcmp(settings->given.items[i].row->name, name) == 0)
            return &settings->given.items[i];
    return NULL;
}
