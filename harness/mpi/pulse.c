/* Beats, on a communicator of their own. */
#include "harness/mpi/pulse.h"

#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    PROBES = 8, /* one that finds nothing may only have brought a message nearer */
    CLOSING_PAUSE_MICROSECONDS = 500,
};

struct st_pulse {
    MPI_Comm ranks;
    int first_peer, peer_count;
    MPI_Request beats[]; /* the last to each peer */
};

st_pulse *st_pulse_create(void) {
    int rank, size;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int peer_count = rank == 0 ? size - 1 : 1;
    st_pulse *pulse = malloc(sizeof *pulse + (size_t)peer_count * sizeof(MPI_Request));
    if (!pulse)
        return NULL;
    pulse->first_peer = rank == 0;
    pulse->peer_count = peer_count;
    for (int i = 0; i < peer_count; i++)
        pulse->beats[i] = MPI_REQUEST_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &pulse->ranks);
    return pulse;
}

void st_pulse_beat(st_pulse *pulse) {
    for (int i = 0; i < pulse->peer_count; i++) {
        int taken;
        MPI_Test(&pulse->beats[i], &taken, MPI_STATUS_IGNORE);
        if (taken)
            MPI_Issend(NULL, 0, MPI_BYTE, pulse->first_peer + i, 0, pulse->ranks, &pulse->beats[i]);
    }
}

int st_pulse_hear(st_pulse *pulse) {
    int arrived = 0;
    MPI_Status envelope;
    for (int i = 0; i < PROBES && !arrived; i++)
        MPI_Iprobe(MPI_ANY_SOURCE, 0, pulse->ranks, &arrived, &envelope);
    if (!arrived)
        return -1;
    MPI_Recv(NULL, 0, MPI_BYTE, envelope.MPI_SOURCE, 0, pulse->ranks, MPI_STATUS_IGNORE);
    return envelope.MPI_SOURCE;
}

static int all_are_taken(st_pulse *pulse) {
    int taken = 1;
    for (int i = 0; i < pulse->peer_count && taken; i++)
        MPI_Test(&pulse->beats[i], &taken, MPI_STATUS_IGNORE);
    return taken;
}

/* A rank joins the barrier once its own beats have been taken. */
void st_pulse_destroy(st_pulse *pulse) {
    MPI_Request barrier = MPI_REQUEST_NULL;
    for (int over = 0; !over; usleep(CLOSING_PAUSE_MICROSECONDS)) {
        while (st_pulse_hear(pulse) >= 0)
            continue;
        if (barrier != MPI_REQUEST_NULL)
            MPI_Test(&barrier, &over, MPI_STATUS_IGNORE);
        else if (all_are_taken(pulse))
            MPI_Ibarrier(pulse->ranks, &barrier);
    }
    MPI_Comm_free(&pulse->ranks);
    free(pulse);
}
