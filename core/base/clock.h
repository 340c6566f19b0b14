/* The host's monotonic clock. */
#pragma once

double st_clock_seconds(void);
