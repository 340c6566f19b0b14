/* From libyaml's document to settings. */
#include "suite/suite_file.h"

#include "core/text/names.h"

#include <errno.h>
#include <strings.h>
#include <yaml.h>

enum {
    MAX_FILE_BYTES = 1 << 20,
    MAX_DEPTH = 16,
    MAX_MERGES = 256,
    MAX_KEYS = 1000,
    MAX_VALUES = 100000
};

typedef struct {
    st_pool *pool;
    const unsigned char *text;
    size_t length;
    st_suite_key_name *key_name;
    yaml_document_t document;
    int values; /* aliases can repeat a list many times, so these are counted */
} reader;

bool st_is_suite_file(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && (strcasecmp(dot, ".yaml") == 0 || strcasecmp(dot, ".yml") == 0);
}

static int line_of(const yaml_node_t *node) {
    return (int)node->start_mark.line + 1;
}

#define REFUSE(node, format, ...)                                                                  \
    ST_FAIL(error, ST_BAD_INPUT, "line %d: " format, line_of(node), __VA_ARGS__)

static yaml_node_t *node_at(reader *self, int index) {
    return yaml_document_get_node(&self->document, index);
}

static st_status count_value(reader *self, const yaml_node_t *node, st_error *error) {
    if (++self->values > MAX_VALUES)
        return REFUSE(node, "there are more than %d keys and values", MAX_VALUES);
    return ST_OK;
}

static st_status read_text(reader *self, const yaml_node_t *node, const char *what,
                           const char **text, st_error *error) {
    if (node->type != YAML_SCALAR_NODE)
        return REFUSE(node, "%s must be a word or a number, not a list or a mapping", what);
    const char *start = (const char *)node->data.scalar.value;
    size_t length = node->data.scalar.length;
    if (strlen(start) != length)
        return REFUSE(node, "%s holds a zero byte", what);
    for (; length > 0 && strchr(" \t\r\n", *start); length--)
        start++;
    while (length > 0 && strchr(" \t\r\n", start[length - 1]))
        length--;
    if (length == 0)
        return REFUSE(node, "%s is empty", what);
    ST_TRY(count_value(self, node, error));
    return (*text = st_pool_text(self->pool, start, length)) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

/* With quotes, each of these is a text. */
static bool is_plain(const yaml_node_t *node, const char *word) {
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           strcasecmp((const char *)node->data.scalar.value, word) == 0;
}

static bool is_null(const yaml_node_t *node) {
    return is_plain(node, "null") || is_plain(node, "~") || is_plain(node, "");
}

static st_status add_setting(reader *self, st_suite_section *section, st_suite_setting setting,
                             const yaml_node_t *value, st_error *error) {
    const char *name = setting.member ? setting.member : setting.key;
    bool is_list = value->type == YAML_SEQUENCE_NODE;
    int64_t count = is_list ? value->data.sequence.items.top - value->data.sequence.items.start : 1;
    for (int64_t i = 0; i < count; i++) {
        const yaml_node_t *item =
            is_list ? node_at(self, value->data.sequence.items.start[i]) : value;
        st_suite_value read = {.line = line_of(item)};
        if (is_null(item))
            return REFUSE(item, "an entry of %s is empty or null", is_list ? name : "workloads");
        ST_TRY(read_text(self, item, name, &read.text, error));
        if (!ST_PUSH(self->pool, &setting.values, read))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_PUSH(self->pool, &section->settings, setting) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

typedef struct {
    const char *key;
    const char *meaning; /* the same for two spellings of one key */
    int line;
    const yaml_node_t *value;
} entry;

typedef ST_LIST(entry) entry_list;

/* Entries from `first_own` on are of the same mapping; earlier ones override this one. */
static st_status add_entry(reader *self, const yaml_node_pair_t *pair, bool of_section,
                           int32_t first_own, entry_list *entries, st_error *error) {
    const yaml_node_t *node = node_at(self, pair->key);
    entry added = {.line = line_of(node), .value = node_at(self, pair->value)};
    ST_TRY(read_text(self, node, "a key", &added.key, error));
    added.meaning = of_section && self->key_name(added.key) ? self->key_name(added.key) : added.key;
    for (int32_t i = 0; i < entries->count; i++) {
        const entry *other = &entries->items[i];
        if (i < first_own && st_names_equal(other->meaning, added.meaning))
            return ST_OK;
        if (st_names_equal(other->key, added.key))
            return REFUSE(node, "\"%s\" is given twice; the first is on line %d", added.key,
                          other->line);
    }
    if (entries->count == MAX_KEYS)
        return REFUSE(node, "a mapping has more than %d keys", MAX_KEYS);
    return ST_PUSH(self->pool, entries, added) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

#define EACH_PAIR(pair, node)                                                                      \
    for (const yaml_node_pair_t *(pair) = (node)->data.mapping.pairs.start;                        \
         (pair) < (node)->data.mapping.pairs.top; (pair)++)

/* A mapping's own entries, and then those that "<<" merges into it, of which the first counts. */
static st_status list_entries(reader *self, const yaml_node_t *mapping, bool of_section, int depth,
                              entry_list *entries, st_error *error) {
    if (mapping->type != YAML_MAPPING_NODE)
        return REFUSE(mapping, "%s merges mappings, as in <<: *defaults", "<<");
    if (depth > MAX_MERGES)
        return REFUSE(mapping, "a mapping is merged into itself, or through over %d others",
                      MAX_MERGES);
    int32_t first_own = entries->count;
    EACH_PAIR(pair, mapping) {
        if (!is_plain(node_at(self, pair->key), "<<"))
            ST_TRY(add_entry(self, pair, of_section, first_own, entries, error));
    }
    EACH_PAIR(pair, mapping) {
        const yaml_node_t *value = node_at(self, pair->value);
        bool is_list = value->type == YAML_SEQUENCE_NODE;
        const yaml_node_item_t *first = is_list ? value->data.sequence.items.start : &pair->value;
        const yaml_node_item_t *end = is_list ? value->data.sequence.items.top : first + 1;
        for (; is_plain(node_at(self, pair->key), "<<") && first < end; first++) {
            ST_TRY(count_value(self, value, error));
            ST_TRY(
                list_entries(self, node_at(self, *first), of_section, depth + 1, entries, error));
        }
    }
    return ST_OK;
}

static bool lies_within(const yaml_node_t *node, const yaml_node_t *outer) {
    return node->start_mark.index >= outer->start_mark.index &&
           node->end_mark.index <= outer->end_mark.index;
}

/* Whether an alias elsewhere stands for this node, or for a part of it. */
static bool is_aliased(reader *self, const yaml_node_t *held) {
    int uses = 0; /* from outside it; the first is by its own key */
    for (const yaml_node_t *node = self->document.nodes.start; node < self->document.nodes.top;
         node++) {
        if (node->type == YAML_SCALAR_NODE || lies_within(node, held))
            continue;
        if (node->type == YAML_MAPPING_NODE) {
            EACH_PAIR(pair, node) {
                uses += lies_within(node_at(self, pair->value), held);
            }
            continue;
        }
        for (const yaml_node_item_t *item = node->data.sequence.items.start;
             item < node->data.sequence.items.top; item++)
            uses += lies_within(node_at(self, *item), held);
    }
    return uses > 1;
}

/* As in "defaults: &defaults". Other tools mark such keys with "x-" or ".". */
static bool only_holds_anchors(reader *self, const entry *top) {
    return *top->key == '.' || strncasecmp(top->key, "x-", 2) == 0 || is_aliased(self, top->value);
}

static st_status add_members(reader *self, st_suite_section *section, st_suite_setting setting,
                             const yaml_node_t *mapping, st_error *error) {
    entry_list members = {0};
    ST_TRY(list_entries(self, mapping, false, 0, &members, error));
    for (int32_t i = 0; i < members.count; i++) {
        setting.member = members.items[i].key;
        setting.member_line = members.items[i].line;
        if (!is_null(members.items[i].value))
            ST_TRY(add_setting(self, section, setting, members.items[i].value, error));
    }
    return ST_OK;
}

/* The list of workloads is left to the caller, if it asks for it. */
static st_status read_section(reader *self, const yaml_node_t *node, st_suite_section *section,
                              const yaml_node_t **workloads, st_error *error) {
    section->line = line_of(node);
    if (node->type != YAML_MAPPING_NODE)
        return REFUSE(node, "expected keys with values, as in \"%s\"",
                      workloads ? "workloads: [gpt, resnet18]" : "model: gpt");
    entry_list entries = {0};
    ST_TRY(list_entries(self, node, true, 0, &entries, error));
    for (int32_t i = 0; i < entries.count; i++) {
        const entry *each = &entries.items[i];
        st_suite_setting setting = {each->key, .line = each->line};
        if (!self->key_name(each->key)) {
            if (!(workloads && only_holds_anchors(self, each)) &&
                !ST_PUSH(self->pool, &section->settings, setting))
                return ST_OUT_OF_MEMORY(error);
        } else if (is_null(each->value)) {
            continue;
        } else if (workloads && st_names_equal(each->key, "workloads")) {
            *workloads = each->value;
        } else if (each->value->type == YAML_MAPPING_NODE) {
            ST_TRY(add_members(self, section, setting, each->value, error));
        } else {
            ST_TRY(add_setting(self, section, setting, each->value, error));
        }
    }
    return ST_OK;
}

static st_status read_document(reader *self, st_suite *suite, st_error *error) {
    const yaml_node_t *root = yaml_document_get_root_node(&self->document), *list = NULL;
    if (!root)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "the file is empty; it needs \"workloads: [gpt]\" at least");
    ST_TRY(read_section(self, root, &suite->shared, &list, error));
    if (list && list->type != YAML_SEQUENCE_NODE)
        return REFUSE(list, "workloads must be a list, as in \"%s\"", "workloads: [gpt, resnet18]");
    for (const yaml_node_item_t *item = list ? list->data.sequence.items.start : NULL;
         list && item < list->data.sequence.items.top; item++) {
        const yaml_node_t *node = node_at(self, *item);
        st_suite_section section = {.line = line_of(node)};
        ST_TRY(node->type == YAML_SCALAR_NODE
                   ? add_setting(self, &section, (st_suite_setting){"model", .line = section.line},
                                 node, error)
                   : read_section(self, node, &section, NULL, error));
        if (!ST_PUSH(self->pool, &suite->workloads, section))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

/* What looks like spaces up to the line of a fault, but is not. libyaml's message does not say. */
static const char *find_false_space(const reader *self, size_t last_line, size_t *line) {
    bool indenting = true, commenting = false;
    *line = 1;
    for (size_t i = 0; i < self->length && *line <= last_line; i++) {
        unsigned char c = self->text[i];
        if (c == '\t' && indenting)
            return "is indented with a tab";
        if (c == 0xa0 && i > 0 && self->text[i - 1] == 0xc2 && !commenting)
            return "has a no-break space";
        indenting = c == '\n' || (indenting && c == ' ');
        commenting = c == '#' || (commenting && c != '\n');
        *line += c == '\n';
    }
    return NULL;
}

static st_status refuse_syntax(const reader *self, const yaml_parser_t *parser, st_error *error) {
    if (parser->error == YAML_MEMORY_ERROR)
        return ST_OUT_OF_MEMORY(error);
    if (parser->error == YAML_READER_ERROR)
        return ST_FAIL(error, ST_BAD_INPUT, "byte %zu: not text: %s; save the file as UTF-8",
                       parser->problem_offset, parser->problem);
    size_t line = parser->problem_mark.line + 1, suspect_line;
    const char *problem = parser->problem ? parser->problem : "out of memory";
    const char *suspect = find_false_space(self, line, &suspect_line);
    if (suspect)
        return ST_FAIL(error, ST_BAD_INPUT, "line %zu: not YAML: %s (line %zu %s; use spaces)",
                       line, problem, suspect_line, suspect);
    return ST_FAIL(error, ST_BAD_INPUT, "line %zu: not YAML: %s", line, problem);
}

/* Before the document is built, which takes long where brackets nest deeply. */
static st_status check_outline(const reader *self, yaml_parser_t *parser, st_error *error) {
    for (int depth = 0, documents = 0;;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return refuse_syntax(self, parser, error);
        yaml_event_type_t type = event.type;
        size_t line = event.start_mark.line + 1;
        yaml_event_delete(&event);
        depth += (type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT) -
                 (type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT);
        if (depth > MAX_DEPTH)
            return ST_FAIL(error, ST_BAD_INPUT, "line %zu: nested more than %d deep", line,
                           MAX_DEPTH);
        if (type == YAML_DOCUMENT_START_EVENT && documents++ > 0)
            return ST_FAIL(error, ST_BAD_INPUT, "line %zu: a second document; a suite is one",
                           line);
        if (type == YAML_STREAM_END_EVENT)
            return ST_OK;
    }
}

static st_status parse(reader *self, st_suite *suite, st_error *error) {
    st_status status = ST_OK;
    for (int pass = 0; pass < 2 && status == ST_OK; pass++) {
        yaml_parser_t parser;
        if (!yaml_parser_initialize(&parser))
            return ST_OUT_OF_MEMORY(error);
        yaml_parser_set_input_string(&parser, self->text, self->length);
        if (pass == 0) {
            status = check_outline(self, &parser, error);
        } else if (yaml_parser_load(&parser, &self->document)) {
            status = read_document(self, suite, error);
            yaml_document_delete(&self->document);
        } else {
            status = refuse_syntax(self, &parser, error);
        }
        yaml_parser_delete(&parser);
    }
    return status;
}

st_status st_suite_read(st_pool *pool, const char *path, st_suite_key_name *key_name,
                        st_suite *suite, st_error *error) {
    *suite = (st_suite){0};
    unsigned char *text = ST_NEW(pool, unsigned char, MAX_FILE_BYTES + 1);
    FILE *file = text ? fopen(path, "re") : NULL;
    size_t length = file ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    st_status status = ST_OK;
    if (!text || (!file && errno == ENOMEM))
        status = ST_OUT_OF_MEMORY(error);
    else if (!file || ferror(file))
        status = ST_FAIL(error, ST_BAD_INPUT, "%s", strerror(errno));
    else if (length > MAX_FILE_BYTES)
        status = ST_FAIL(error, ST_BAD_INPUT, "a suite file may have 1 MiB at most");
    else
        status = parse(&(reader){pool, text, length, .key_name = key_name}, suite, error);
    if (file)
        fclose(file);
    if (status != ST_OK)
        st_error_locate(error, "%s", path);
    return status;
}
