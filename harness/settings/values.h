/* A setting's value as the user types it, by the kind in its row. */
#pragma once

#include "harness/settings/table.h"

/* The defaults, for one ST_FOR_... The pool must outlive the settings. */
st_status st_settings_begin(st_pool *pool, int command, st_settings *settings, st_error *error);

/* Reads the value into its field, and notes that it was given. The caller names it in any error. */
st_status st_settings_apply(st_settings *settings, st_given given, st_error *error);

/* The last time that an option or its key was given, or NULL. */
const st_given *st_settings_given(const st_settings *settings, const char *name);

#define ST_SETTING(type, settings, row) (*(type *)((char *)(settings) + (row)->offset))
