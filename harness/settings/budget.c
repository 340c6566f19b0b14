/* Parses and resolves --budget. */
#include "harness/settings/budget.h"

#include "core/text/units.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static st_status parse_percent(const char *text, size_t length, st_budget *budget,
                               st_error *error) {
    char number[64];
    double percent = 0;
    int written = snprintf(number, sizeof number, "%.*s", (int)length, text);
    if (written >= (int)sizeof number || st_parse_number(number, &percent, error) != ST_OK ||
        percent <= 0)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is not a percentage above zero, such as 60%%",
                       text);
    *budget = (st_budget){.kind = ST_BUDGET_PERCENT, .percent = percent};
    return ST_OK;
}

st_status st_budget_parse(const char *text, st_budget *budget, st_error *error) {
    const char *sign = strchr(text, '%');
    if (sign && sign[1 + strspn(sign + 1, " \t")] == '\0')
        return parse_percent(text, (size_t)(sign - text), budget, error);
    int64_t bytes = 0;
    ST_TRY(st_parse_bytes(text, &bytes, error));
    if (bytes <= 0)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is not above zero", text);
    *budget = (st_budget){.kind = ST_BUDGET_BYTES, .bytes = bytes};
    return ST_OK;
}

int64_t st_budget_resolve(const st_budget *budget, int64_t unconstrained_bytes,
                          int64_t default_bytes) {
    if (budget->kind == ST_BUDGET_DEFAULT)
        return default_bytes > 0 ? default_bytes : 1;
    if (budget->kind == ST_BUDGET_BYTES)
        return budget->bytes;
    /* Multiplying first keeps 100% exact. */
    double bytes = floor((double)unconstrained_bytes * budget->percent / 100);
    return bytes >= 0x1p63 ? INT64_MAX : bytes < 1 ? 1 : (int64_t)bytes;
}
