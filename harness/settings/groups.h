/* What the settings ask of a trial's group, held against its size before any runner starts. */
#pragma once

#include "harness/settings/settings.h"

/* Fails if --set lists a sharding that a group of `ranks` cannot have, or no runner could heed. */
st_status st_settings_check_sharding(const st_settings *settings, int64_t ranks, st_error *error);
