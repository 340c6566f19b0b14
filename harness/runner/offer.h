/* The knobs that an outside runner heeds, and the search that follows from them. */
#pragma once

#include "strategies/knobs.h"

typedef struct {
    bool heeds[ST_KNOB_COUNT];
    st_space allowed;  /* a knob that lists none may have any value */
    st_space searched; /* and here, only its default */
    /* A value that is not searched, but named if only it would meet a budget; and what must hold
     * for it, as the end of a sentence. */
    st_space suggested;
    char conditions[ST_KNOB_COUNT][256];
} st_offer;

/* From the `knobs` of an `open` reply. */
st_status st_offer_from_json(const json_t *knobs, st_offer *offer, st_error *error);

/* A knob's default is always allowed. */
bool st_offer_allows(const st_offer *offer, st_knob knob, double value);

/* Lists values for the knobs that the user left open, so that the tuner varies no others. Fails if
 * the user listed one that the runner, called `name`, does not allow. */
st_status st_offer_narrow(const st_offer *offer, const char *name, st_space *space,
                          st_error *error);
