/* Checks the knobs sharding and shard_ranks. */
#include "harness/settings/groups.h"

#include <inttypes.h>

static st_status check_runner(const st_settings *settings, st_knob knob, st_error *error) {
    const st_space *listed = &settings->listed;
    for (int i = 0; !st_settings_name_runner(settings) && i < listed->counts[knob]; i++)
        if (listed->values[knob][i] != st_candidate_default().values[knob])
            return ST_FAIL(error, ST_BAD_INPUT,
                           "%s=%s needs --torch, --hf or --runner; steptune's own executor keeps "
                           "the whole model on every rank",
                           st_knob_name(knob), st_knob_format(knob, listed->values[knob][i]).text);
    return ST_OK;
}

static const char *how_to_get_ranks(const st_settings *settings) {
    return settings->command & ST_FOR_TIMING
               ? "start it under mpirun -np N, with --ranks-per-trial N"
               : "give --ranks-per-trial N";
}

st_status st_settings_check_sharding(const st_settings *settings, int64_t ranks, st_error *error) {
    const st_space *listed = &settings->listed;
    ST_TRY(check_runner(settings, ST_KNOB_SHARDING, error));
    ST_TRY(check_runner(settings, ST_KNOB_SHARD_RANKS, error));
    if (ranks == 1 && listed->counts[ST_KNOB_SHARDING] > 0 &&
        !st_space_lists(listed, ST_KNOB_SHARDING, ST_SHARDING_NONE))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "sharding=%s divides the model among a group's ranks, but the group has "
                       "only one; %s",
                       st_knob_format(ST_KNOB_SHARDING, listed->values[ST_KNOB_SHARDING][0]).text,
                       how_to_get_ranks(settings));
    for (int i = 0; i < listed->counts[ST_KNOB_SHARD_RANKS]; i++) {
        int64_t sharers = (int64_t)listed->values[ST_KNOB_SHARD_RANKS][i];
        if (sharers > 0 && ranks % sharers != 0)
            return ST_FAIL(error, ST_BAD_INPUT,
                           "shard_ranks=%" PRId64 " does not divide the group of %" PRId64
                           " rank%s; give a divisor of --ranks-per-trial, or 0 for the whole group",
                           sharers, ranks, st_plural(ranks));
    }
    return ST_OK;
}
