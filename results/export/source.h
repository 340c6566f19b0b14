/* Writes users' text into source code, where it stays text. It must be UTF-8. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* Line comments that start with `marker`, wrapped. Lines after the first are indented by `hang`. */
void st_source_comment(FILE *out, const char *marker, int hang, const char *text);

/* A Python expression with this value. False when memory runs out. */
bool st_source_python(FILE *out, const json_t *value);
