/* Chooses the transport. */
#include "harness/mpi/transport.h"

#include "harness/mpi/launcher.h"

st_status st_transport_create(double timeout_seconds, st_transport **transport, st_error *error) {
    return st_launcher_suits_mpi() ? st_transport_create_mpi(timeout_seconds, transport, error)
                                   : st_transport_create_single(transport, error);
}

st_status st_transport_send(st_transport *transport, int rank, st_channel channel, json_t *message,
                            st_error *error) {
    if (!message)
        return ST_OUT_OF_MEMORY(error);
    st_status status = transport->functions->send(transport, rank, channel, message, error);
    json_decref(message);
    return status;
}
