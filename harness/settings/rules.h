/* What follows once all settings are there, and which of them cannot go together. */
#pragma once

#include "harness/settings/settings.h"

/* Whether the operand is a suite file, whose workloads then have the settings that count. */
bool st_settings_name_suite(const st_settings *settings);

/* Checks all that can be checked without opening a file, and sets the model, the script and the
 * runner's command. */
st_status st_settings_finish(st_settings *settings, st_error *error);
