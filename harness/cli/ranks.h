/* A command on all ranks: rank 0 leads, and every rank works. */
#pragma once

#include "harness/cli/options.h"
#include "harness/mpi/orders.h"
#include "harness/mpi/worker.h"

#define ST_HOW_TO_RESUME "to go on, run the same command with --resume"

typedef st_status st_leader(const st_options *options, st_worker *worker, st_error *error);

/* Starts MPI if the command uses ranks and a launcher is there, and calls `lead` on rank 0. SIGINT,
 * SIGTERM, SIGHUP or SIGUSR1 on any rank becomes a plea to stop. That, and a rank that stops
 * answering, give ST_STOPPED. */
st_status st_lead_ranks(const st_options *options, st_leader *lead, st_error *error);

/* For a leader: has an order carried out, and waits. Fails if any rank does. Release the errand in
 * any case. */
st_status st_ranks_call(st_worker *worker, const st_order *order, st_errand *errand,
                        st_error *error);

/* Fails if two ranks have one device that cannot be shared. `identities` goes by rank. */
st_status st_check_devices_apart(const st_transport *transport, const char *const *identities,
                                 st_error *error);
