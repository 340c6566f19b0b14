/* The runner's end of the relay ("harness/protocol/protocol.h"): the collectives of
 * "kernels/group.h", carried out by its rank. */
#pragma once

#include "kernels/group.h"

typedef struct {
    st_group group;
    char *window;
} st_relay;

st_status st_relay_open(int rank, int size, st_relay *relay, st_error *error);
void st_relay_close(st_relay *relay); /* harmless if it is `{0}` */
