/* The transport of a process that is the only rank: a queue for each channel. */
#include "harness/mpi/transport.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct {
    st_transport base;
    st_place place;
    json_t *queues[ST_CHANNEL_COUNT];
} single_transport;

static st_status send_message(st_transport *transport, int rank, st_channel channel,
                              json_t *message, st_error *error) {
    (void)rank;
    json_t *queue = ((single_transport *)transport)->queues[channel];
    return json_array_append(queue, message) == 0 ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status receive_message(st_transport *transport, st_channel channel, int *rank,
                                 json_t **message, st_error *error) {
    (void)error;
    json_t *queue = ((single_transport *)transport)->queues[channel];
    *rank = 0;
    *message = json_incref(json_array_get(queue, 0));
    if (*message)
        json_array_remove(queue, 0);
    return ST_OK;
}

static st_status destroy(st_transport *transport, bool together, st_error *error) {
    (void)together, (void)error;
    for (int channel = 0; channel < ST_CHANNEL_COUNT; channel++)
        json_decref(((single_transport *)transport)->queues[channel]);
    free(transport);
    return ST_OK;
}

static const st_transport_functions functions = {
    .send = send_message, .receive = receive_message, .destroy = destroy};

st_status st_transport_create_single(st_transport **transport, st_error *error) {
    single_transport *single = calloc(1, sizeof *single);
    if (!single)
        return ST_OUT_OF_MEMORY(error);
    single->base = (st_transport){.functions = &functions,
                                  .size = 1,
                                  .group_size = 1,
                                  .host_ranks = 1,
                                  .places = &single->place};
    single->place.host_ranks = 1;
    gethostname(single->place.host, sizeof single->place.host - 1);
    for (int channel = 0; channel < ST_CHANNEL_COUNT; channel++)
        single->queues[channel] = json_array(); /* if this fails, so will sending */
    *transport = &single->base;
    return ST_OK;
}
