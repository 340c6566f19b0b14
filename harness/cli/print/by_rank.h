/* A table of what each rank of a group took. */
#pragma once

#include <jansson.h>

/* Takes a list of "results/analysis/by_rank.h". Of many ranks it prints only those that stand out.
 */
void st_print_by_rank(const json_t *ranks);
