/* The report: one web page that holds a run's results and needs no network. The C code only gathers
 * the data; the files in page/ draw it. */
#pragma once

#include "results/results.h"

/* Takes `guide`, an object with what the results do not know of themselves: `knobs`, the
 * `answers` in the order of the curve, and `warnings`. The page is in the pool. NULL when memory
 * runs out. */
char *st_report_page(st_pool *pool, const st_results *results, json_t *guide);

/* page/page.html with its style and scripts, which the build embeds. */
extern const unsigned char st_report_template[];
