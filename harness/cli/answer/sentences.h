/* The parts of an answer. Each adds its sentences to the one at hand. */
#pragma once

#include "harness/cli/answer/writer.h"

/* The winner against what people would do by hand. */
void st_say_gain(st_writer *self);

/* The winner's headroom, what the budget costs, and what more memory would buy. */
void st_say_memory(st_writer *self);

/* Why there is no winner. It also adds the step that would help. */
void st_say_miss(st_writer *self);
