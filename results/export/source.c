/* Comments and Python literals. */
#include "results/export/source.h"

#include <string.h>

enum { COLUMNS = 88 };

/* Controls, and what ends a line or turns the direction of writing in some editor or compiler. */
static bool is_invisible(unsigned code) {
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* Also spells out what would end a block comment or an HTML element that the code is put in. */
static void write_escaped(FILE *out, const char *text, size_t length, bool quoted) {
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t i = 0, size; i < length; i += size) {
        for (size = 1; i + size < length && (bytes[i + size] & 0xc0) == 0x80;)
            size++;
        unsigned code = size == 1 ? bytes[i] : bytes[i] & (0x3fU >> (size < 4 ? size - 1 : 3));
        for (size_t k = 1; k < size; k++)
            code = code << 6 | (bytes[i + k] & 0x3fU);
        if (is_invisible(code) || code == '<' || (code == '/' && i > 0 && text[i - 1] == '*'))
            fprintf(out, "\\u%04x", code);
        else if (quoted && (code == '"' || code == '\\'))
            fprintf(out, "\\%c", text[i]);
        else
            fwrite(text + i, 1, size, out);
    }
}

void st_source_comment(FILE *out, const char *marker, int hang, const char *text) {
    size_t start = strlen(marker), column = start;
    fputs(marker, out);
    for (text += strspn(text, " "); *text; text += strspn(text, " ")) {
        size_t length = strcspn(text, " ");
        if (column > start + (size_t)hang && column + 1 + length > COLUMNS) {
            fprintf(out, "\n%s%*s", marker, hang, "");
            column = start + (size_t)hang;
        }
        fputc(' ', out);
        write_escaped(out, text, length, false);
        column += 1 + length;
        text += length;
    }
    fputc('\n', out);
}

static void write_string(FILE *out, const char *text) {
    fputc('"', out);
    write_escaped(out, text, strlen(text), true);
    fputc('"', out);
}

/* Objects, and arrays of more than a few items other than whole numbers, take a line for each. */
static bool write_value(FILE *out, const json_t *value, int indent) {
    bool whole = true;
    const char *key;
    json_t *item;
    size_t index;
    if (json_is_object(value)) {
        fputs("{\n", out);
        json_object_foreach ((json_t *)value, key, item) {
            fprintf(out, "%*s", indent + 4, "");
            write_string(out, key);
            fputs(": ", out);
            whole &= write_value(out, item, indent + 4);
            fputs(",\n", out);
        }
        fprintf(out, "%*s}", indent, "");
    } else if (json_is_array(value)) {
        bool tall = json_array_size(value) > 3 && !json_is_integer(json_array_get(value, 0));
        fputs(tall ? "[\n" : "[", out);
        json_array_foreach (value, index, item) {
            fprintf(out, "%*s", tall ? indent + 4 : 0, !tall && index > 0 ? ", " : "");
            whole &= write_value(out, item, indent + 4);
            fputs(tall ? ",\n" : "", out);
        }
        fprintf(out, "%*s]", tall ? indent : 0, "");
    } else if (json_is_string(value)) {
        write_string(out, json_string_value(value));
    } else if (json_is_number(value)) {
        whole = json_dumpf(value, out, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) == 0;
    } else {
        fputs(json_is_true(value) ? "True" : json_is_false(value) ? "False" : "None", out);
    }
    return whole;
}

bool st_source_python(FILE *out, const json_t *value) {
    return write_value(out, value, 0);
}
