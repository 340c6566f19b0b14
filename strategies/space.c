/* The space of candidates that the user's settings span. */
#include "strategies/knobs.h"

#include "core/text/json.h"

#include <stdio.h>
#include <string.h>

bool st_space_lists(const st_space *space, st_knob knob, double value) {
    for (int i = 0; i < space->counts[knob]; i++)
        if (space->values[knob][i] == value)
            return true;
    return false;
}

bool st_space_holds(const st_space *space, const st_candidate *candidate) {
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (!st_space_lists(space, knob, candidate->values[knob]))
            return false;
    return true;
}

void st_space_fix(st_space *space, st_knob knob, double value) {
    space->counts[knob] = 1;
    space->values[knob][0] = value;
}

json_t *st_space_to_json(const st_space *space) {
    json_t *knobs = json_object();
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++) {
        if (space->counts[knob] == 0)
            continue;
        json_t *values = json_array();
        for (int i = 0; i < space->counts[knob]; i++)
            values = st_json_append(values,
                                    json_string(st_knob_format(knob, space->values[knob][i]).text));
        knobs = st_json_put(knobs, st_knob_name(knob), values);
    }
    return knobs;
}

st_status st_space_add(st_space *space, st_knob knob, const char *text, st_error *error) {
    double value;
    ST_TRY(st_knob_parse_value(knob, text, &value, error));
    if (st_space_lists(space, knob, value))
        return ST_OK;
    if (space->counts[knob] == ST_MAX_KNOB_VALUES)
        return ST_FAIL(error, ST_BAD_INPUT, "%s has more than %d values", st_knob_name(knob),
                       ST_MAX_KNOB_VALUES);
    space->values[knob][space->counts[knob]++] = value;
    return ST_OK;
}

st_status st_space_set(st_space *space, const char *setting, st_error *error) {
    char text[1024];
    if (snprintf(text, sizeof text, "%s", setting) >= (int)sizeof text)
        return ST_FAIL(error, ST_BAD_INPUT, "the setting is longer than %zu bytes",
                       sizeof text - 1);
    char *values = text;
    st_knob knob;
    ST_TRY(st_knob_parse(strsep(&values, "="), &knob, error));
    if (!values || !*values) {
        char choices[256];
        st_knob_format_choices(knob, choices, sizeof choices);
        return ST_FAIL(error, ST_BAD_INPUT, "give %s=VALUE; the choices are %s", st_knob_name(knob),
                       choices);
    }
    while (values)
        ST_TRY(st_space_add(space, knob, strsep(&values, ","), error));
    return ST_OK;
}

st_status st_space_single(const st_space *space, st_candidate *candidate, st_error *error) {
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (space->counts[knob] > 1)
            return ST_FAIL(error, ST_BAD_INPUT,
                           "%s has several values; give one, or search them with `steptune tune`",
                           st_knob_name(knob));
    *candidate = st_space_at(space, 0);
    return ST_OK;
}

static int searched_count(const st_space *space, st_knob knob) {
    return space->counts[knob] ? space->counts[knob] : st_knob_choice_count(knob);
}

int64_t st_space_size(const st_space *space) {
    int64_t size = 1;
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (__builtin_mul_overflow(size, searched_count(space, knob), &size))
            return INT64_MAX;
    return size;
}

st_candidate st_space_at(const st_space *space, int64_t index) {
    st_candidate candidate;
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++) {
        int count = searched_count(space, knob);
        int choice = (int)(index % count);
        candidate.values[knob] =
            space->counts[knob] ? space->values[knob][choice] : st_knob_choice(knob, choice);
        index /= count;
    }
    return candidate;
}
