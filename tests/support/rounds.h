/* Shares the rounds of a long randomised test between the optimised and the sanitized build. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* For a test with too many rounds to run them all unless STEPTUNE_SHARE_ROUNDS=0 asks for that. */
static inline bool test_wants_every_round(void) {
    const char *share = getenv("STEPTUNE_SHARE_ROUNDS");
    return share && strcmp(share, "0") == 0;
}

/* Always true, unless STEPTUNE_SHARE_ROUNDS=1. Then the slower, sanitized build takes every sixth
 * round, and the optimised one the others. */
static inline bool test_takes_round(int64_t round) {
    const char *share = getenv("STEPTUNE_SHARE_ROUNDS");
    if (!share || strcmp(share, "1") != 0)
        return true;
#ifdef __SANITIZE_ADDRESS__
    return round % 6 == 0;
#else
    return round % 6 != 0;
#endif
}
