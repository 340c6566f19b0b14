/* Reads capabilities, and holds what the user listed against them. */
#include "harness/protocol/capabilities.h"

#include "core/text/json.h"

#include <stdio.h>
#include <string.h>

static st_status read_values(const json_t *entry, const char *key, st_knob knob, st_space *space,
                             st_error *error) {
    const json_t *list = json_object_get(entry, key);
    if (list && !json_is_null(list) && !json_is_array(list))
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" of %s is not a list", key, st_knob_name(knob));
    for (size_t i = 0; i < json_array_size(list); i++) {
        double value;
        ST_TRY(st_knob_value_from_json(knob, json_array_get(list, i), &value, error));
        ST_TRY(st_space_add(space, knob, st_knob_format(knob, value).text, error));
    }
    return ST_OK;
}

static st_status read_knob(const char *name, const json_t *entry, st_capabilities *self,
                           st_error *error) {
    st_knob knob;
    ST_TRY(st_knob_parse(name, &knob, error));
    if (!json_is_object(entry))
        return ST_FAIL(error, ST_BAD_INPUT, "%s is not an object, such as {\"search\": [...]}",
                       name);
    self->heeds[knob] = true;
    snprintf(self->conditions[knob], sizeof self->conditions[knob], "%s",
             st_json_text_at(entry, "if"));
    ST_TRY(read_values(entry, "values", knob, &self->allowed, error));
    ST_TRY(read_values(entry, "search", knob, &self->searched, error));
    ST_TRY(read_values(entry, "with_solver", knob, &self->with_solver, error));
    ST_TRY(read_values(entry, "further", knob, &self->further, error));
    return read_values(entry, "suggest", knob, &self->suggested, error);
}

/* Each names the knobs that are not at their defaults. */
static st_status read_references(const json_t *list, st_capabilities *self, st_error *error) {
    self->reference_count = (int)json_array_size(list);
    if (self->reference_count < 1 || self->reference_count > ST_MAX_REFERENCES)
        return ST_FAIL(error, ST_BAD_INPUT, "there must be 1 to %d", ST_MAX_REFERENCES);
    for (int i = 0; i < self->reference_count; i++) {
        const json_t *named = json_array_get(list, (size_t)i);
        ST_TRY(st_candidate_from_json(named, &self->references[i], error));
        for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
            if (!json_object_get(named, st_knob_name(knob)))
                self->references[i].values[knob] = st_candidate_default().values[knob];
    }
    return ST_OK;
}

st_status st_capabilities_read(const json_t *reply, st_capabilities *self, st_error *error) {
    *self = (st_capabilities){.groups = st_json_flag_at(reply, "groups"),
                              .has_arena = st_json_flag_at(reply, "arena"),
                              .has_validation = st_json_flag_at(reply, "has_validation")};
    const char *name;
    json_t *entry;
    json_object_foreach (json_object_get(reply, "knobs"), name, entry)
        if (read_knob(name, entry, self, error) != ST_OK)
            return ST_FAIL(error, ST_BAD_INPUT, "\"knobs\": %s", error->message);
    if (read_references(json_object_get(reply, "references"), self, error) != ST_OK)
        return ST_FAIL(error, ST_BAD_INPUT, "\"references\": %s", error->message);
    return ST_OK;
}

bool st_capabilities_allow(const st_capabilities *self, st_knob knob, double value) {
    return value == st_candidate_default().values[knob] ||
           (self->heeds[knob] &&
            (self->allowed.counts[knob] == 0 || st_space_lists(&self->allowed, knob, value) ||
             st_space_lists(&self->searched, knob, value)));
}

static void append(char *list, size_t capacity, const char *item) {
    size_t used = strlen(list);
    snprintf(list + used, capacity - used, "%s%s", used ? ", " : "", item);
}

static st_status refuse(const st_capabilities *self, const char *name, st_knob knob, double value,
                        st_error *error) {
    char offered[512] = "";
    for (st_knob other = 0; !self->heeds[knob] && other < ST_KNOB_COUNT; other++)
        if (self->heeds[other])
            append(offered, sizeof offered, st_knob_name(other));
    for (int i = 0; i < self->allowed.counts[knob]; i++)
        append(offered, sizeof offered, st_knob_format(knob, self->allowed.values[knob][i]).text);
    return ST_FAIL(error, ST_BAD_INPUT, "the runner \"%s\" does not offer %s=%s; it offers %s",
                   name, st_knob_name(knob), st_knob_format(knob, value).text,
                   *offered ? offered : "no knobs");
}

st_status st_capabilities_narrow(const st_capabilities *self, const char *name,
                                 const st_space *listed, st_space *space, st_error *error) {
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++) {
        for (int i = 0; i < listed->counts[knob]; i++)
            if (!st_capabilities_allow(self, knob, listed->values[knob][i]))
                return refuse(self, name, knob, listed->values[knob][i], error);
        const st_space *source = listed->counts[knob] > 0 ? listed : &self->searched;
        space->counts[knob] = source->counts[knob];
        memcpy(space->values[knob], source->values[knob], sizeof space->values[knob]);
        if (space->counts[knob] == 0)
            st_space_fix(space, knob, st_candidate_default().values[knob]);
    }
    return ST_OK;
}
