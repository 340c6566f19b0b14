/* Finds a rank that has stopped answering. Each rank has a thread for this, so one that is busy
 * still shows life. Silence is counted in the thread's own ticks and not by a clock, so time in
 * which the whole job was suspended does not count.
 *
 * While MPI starts and ends there is no pulse, and no way to call the waiting off. The watch then
 * looks for a stopped rank on its own host, or else allows ten times the timeout; and it ends the
 * process itself, with ST_STOPPED. */
#pragma once

#include "harness/mpi/pulse.h"
#include "harness/mpi/transport.h"

typedef struct st_watch st_watch;

/* It begins without a pulse. */
st_status st_watch_create(double timeout_seconds, st_watch **watch, st_error *error);
void st_watch_destroy(st_watch *watch); /* accepts NULL */

/* From now on, judges by the pulse. That and the transport's places must last until it is deaf. */
st_status st_watch_listen(st_watch *watch, st_pulse *pulse, const st_transport *transport,
                          st_error *error);

/* Gives the pulse back, as MPI is about to end. */
void st_watch_go_deaf(st_watch *watch);

/* Fails with ST_STOPPED once a rank is lost, and names it. A NULL watch finds none. A rank
 * other than 0 that neither checks nor waits for ten times the timeout stops showing life. */
st_status st_watch_check(st_watch *watch, st_error *error);

/* These go around a collective, which cannot be called off. If it waits for a lost rank, the watch
 * ends the process with ST_STOPPED, and the journal has every finished trial. To wait on another
 * thread instead would add a third of a millisecond or more to each timed step. */
st_status st_watch_begin_wait(st_watch *watch, st_error *error);
void st_watch_end_wait(st_watch *watch);
