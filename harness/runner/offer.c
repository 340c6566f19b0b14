/* Reads an offer, and holds the user's settings against it. */
#include "harness/runner/offer.h"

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

st_status st_offer_from_json(const json_t *knobs, st_offer *offer, st_error *error) {
    *offer = (st_offer){0};
    const char *name;
    json_t *entry;
    json_object_foreach ((json_t *)knobs, name, entry) {
        st_knob knob;
        ST_TRY(st_knob_parse(name, &knob, error));
        if (!json_is_object(entry))
            return ST_FAIL(error, ST_BAD_INPUT, "%s is not an object, such as {\"search\": [...]}",
                           name);
        offer->heeds[knob] = true;
        ST_TRY(read_values(entry, "values", knob, &offer->allowed, error));
        ST_TRY(read_values(entry, "search", knob, &offer->searched, error));
        ST_TRY(read_values(entry, "suggest", knob, &offer->suggested, error));
        const char *condition = json_string_value(json_object_get(entry, "if"));
        snprintf(offer->conditions[knob], sizeof offer->conditions[knob], "%s",
                 condition ? condition : "");
    }
    return ST_OK;
}

bool st_offer_allows(const st_offer *offer, st_knob knob, double value) {
    return value == st_candidate_default().values[knob] ||
           (offer->heeds[knob] &&
            (offer->allowed.counts[knob] == 0 || st_space_lists(&offer->allowed, knob, value) ||
             st_space_lists(&offer->searched, knob, value)));
}

static void append(char *list, size_t capacity, const char *item) {
    size_t used = strlen(list);
    snprintf(list + used, capacity - used, "%s%s", used ? ", " : "", item);
}

static st_status refuse(const st_offer *offer, const char *name, st_knob knob, double value,
                        st_error *error) {
    char offered[512] = "";
    for (st_knob other = 0; !offer->heeds[knob] && other < ST_KNOB_COUNT; other++)
        if (offer->heeds[other])
            append(offered, sizeof offered, st_knob_name(other));
    for (int i = 0; i < offer->allowed.counts[knob]; i++)
        append(offered, sizeof offered, st_knob_format(knob, offer->allowed.values[knob][i]).text);
    return ST_FAIL(
        error, ST_BAD_INPUT, "--set: the runner \"%s\" does not offer %s=%s; it offers %s", name,
        st_knob_name(knob), st_knob_format(knob, value).text, *offered ? offered : "no knobs");
}

st_status st_offer_narrow(const st_offer *offer, const char *name, st_space *space,
                          st_error *error) {
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++) {
        for (int i = 0; i < space->counts[knob]; i++)
            if (!st_offer_allows(offer, knob, space->values[knob][i]))
                return refuse(offer, name, knob, space->values[knob][i], error);
        if (space->counts[knob] > 0)
            continue;
        double usual = st_candidate_default().values[knob];
        int count = offer->searched.counts[knob];
        if (count > st_space_lists(&offer->searched, knob, usual)) {
            space->counts[knob] = count;
            memcpy(space->values[knob], offer->searched.values[knob], sizeof space->values[knob]);
        } else if (!offer->heeds[knob] || knob != ST_KNOB_MICROBATCHES) { /* those are reserves */
            space->counts[knob] = 1;
            space->values[knob][0] = usual;
        }
    }
    return ST_OK;
}
