/* The rows that set each winner against its baselines. */
#pragma once

#include "harness/tuner/state.h"

/* Tells the listener of them, once every trial has its last figures. */
st_status st_record_baselines(st_tuner *tuner, st_error *error);
