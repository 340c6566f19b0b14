/* What a runner can do, as it says in its reply to `open`. The tuner goes by this alone, and never
 * by which runner it is. */
#pragma once

#include "strategies/knobs.h"

enum { ST_MAX_REFERENCES = 8 };

typedef struct {
    bool groups;         /* it runs data-parallel steps */
    bool has_arena;      /* its planned peak is held to the budget, and not the measured one */
    bool has_validation; /* `quality` gives a validation loss */
    /* Candidates that trials may be checked against, the plainest first. */
    st_candidate references[ST_MAX_REFERENCES];
    int reference_count;

    bool heeds[ST_KNOB_COUNT];
    /* Of these, a knob that lists no values... */
    st_space allowed;     /* may have any */
    st_space searched;    /* stays at its default, unless the user lists others */
    st_space with_solver; /* has all its searched values in the candidates of checkpoint=solver */
    st_space further;   /* has none to try on the most promising of those, once all else is done */
    st_space suggested; /* has none to mention where only that would meet a budget */
    char conditions[ST_KNOB_COUNT][256]; /* for the suggested value, as the end of a sentence */
} st_capabilities;

/* The reply must have every key: "harness/protocol/replies.h". */
st_status st_capabilities_read(const json_t *reply, st_capabilities *self, st_error *error);

/* A knob's default is always allowed. */
bool st_capabilities_allow(const st_capabilities *self, st_knob knob, double value);

/* The space to search: what the user `listed`, and for each other knob what the runner searches.
 * Fails if the user listed a value that the runner, called `name`, does not allow. */
st_status st_capabilities_narrow(const st_capabilities *self, const char *name,
                                 const st_space *listed, st_space *space, st_error *error);
