/* Reads and writes them as JSON, and leaves their meaning to the runner. */
#include "harness/lead/plan_file.h"

#include "core/text/json_io.h"
#include "harness/protocol/keys.h"
#include "results/store/file.h"
#include "strategies/plan_file.h"

#include <errno.h>
#include <string.h>

/* Windows' editors put one before UTF-8, and its shell writes UTF-16. */
static bool skip_byte_order_mark(FILE *stream) {
    int first = getc(stream);
    char rest[2];
    if (first == 0xEF)
        return fread(rest, sizeof rest, 1, stream) == 1 && memcmp(rest, "\xBB\xBF", 2) == 0;
    ungetc(first, stream);
    return first != 0xFF && first != 0xFE;
}

static st_status load_plan_file(const char *path, json_t **file, st_error *error) {
    FILE *stream = fopen(path, "re");
    if (!stream)
        return ST_FAIL(error, ST_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
    json_error_t fault = {.line = 1, .text = "it is not UTF-8; save it as that"};
    *file =
        skip_byte_order_mark(stream) ? json_loadf(stream, JSON_REJECT_DUPLICATES, &fault) : NULL;
    int cause = ferror(stream) ? errno : 0;
    fclose(stream);
    if (cause)
        return ST_FAIL(error, ST_BAD_INPUT, "cannot read %s: %s", path, strerror(cause));
    if (!*file)
        return ST_FAIL(error, ST_BAD_INPUT, "%s: line %d: not a plan file: %s", path, fault.line,
                       fault.text);
    return ST_OK;
}

/* Another runner's file has it among what was `measured`. */
static st_status read_budget(const json_t *file, int64_t *budget_bytes, st_error *error) {
    const json_t *budget = st_key_given(json_object_get(file, "measured"), "budget_bytes");
    double bytes = json_number_value(budget);
    if (!json_is_object(file))
        return ST_FAIL(error, ST_BAD_INPUT, "a plan is a JSON object");
    if (budget && !(bytes >= 1 && bytes < 0x1p63))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "\"budget_bytes\" under \"measured\" is not a number of bytes, nor null");
    *budget_bytes = (int64_t)bytes;
    return ST_OK;
}

st_status st_plan_file_load(const char *path, bool is_ours, json_t **file, int64_t *budget_bytes,
                            st_error *error) {
    ST_TRY(load_plan_file(path, file, error));
    st_status status = (is_ours ? st_plan_file_budget : read_budget)(*file, budget_bytes, error);
    if (status != ST_OK)
        st_error_locate(error, "%s", path);
    return status;
}

st_status st_plan_file_annotate(json_t *file, const st_candidate *candidate, int64_t budget_bytes,
                                st_error *error) {
    ST_TRY(st_key_set_usual(file, "candidate", st_candidate_to_full_json(candidate), error));
    if (budget_bytes == ST_NO_BUDGET)
        return ST_OK;
    json_t *measured = json_pack("{sI}", "budget_bytes", (json_int_t)budget_bytes);
    return st_key_set(file, "measured", measured, error);
}

st_status st_plan_file_save(const char *path, const json_t *file, st_error *error) {
    st_pool pool = {0};
    const char *json = st_json_print(&pool, file, 0),
               *line = json ? st_pool_format(&pool, "%s\n", json) : NULL;
    st_status status =
        line ? st_file_replace(path, line, strlen(line), error) : ST_OUT_OF_MEMORY(error);
    st_pool_release(&pool);
    return status;
}
