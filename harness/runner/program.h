/* Looks for a program as execvp would, without starting it. */
#pragma once

#include <stdbool.h>

bool st_program_exists(const char *name);
