/* Between JSON values and text, where a lack of memory must not go unnoticed. jansson's own
 * json_loads and json_dumps go on when a buffer of theirs cannot grow, and so lose characters. */
#pragma once

#include "core/base/pool.h"

#include <jansson.h>

/* False when memory runs out. Otherwise `*value` is NULL unless there is a text, and it is an
 * object or an array.
 */
bool st_json_parse(const char *text, json_t **value);

/* With jansson's flags. NULL when memory runs out, and for NULL. */
char *st_json_print(st_pool *pool, const json_t *value, size_t flags);
