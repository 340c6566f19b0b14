/* Reads the note that PyTorch's dynamo exporter leaves on each node: the operation that it was
 * traced from, with the operands that it had then.
 *
 *     %linear : [num_users=1] = call_function[target=torch.ops.aten.linear.default](args = (%x,
 *     %p_fc_weight), kwargs = {})
 *
 * A trace may be NULL, and is then of no operation. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Goes through the names in a trace, moving `*trace` on. The first is the result's. */
bool st_trace_next_name(const char **trace, const char **name, size_t *length);

/* Whether it is of this ATen operation, such as "linear", in any overload. */
bool st_trace_is_of(const char *trace, const char *operation);

/* The positional argument, if it is a number, or True or False for 1 or 0. */
double st_trace_number(const char *trace, int position, double fallback);
