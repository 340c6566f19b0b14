/* Signs of life between ranks: empty messages, apart from all others. Rank 0 exchanges them with
 * every rank, and the others only with rank 0. One thread at a time may use a pulse. */
#pragma once

typedef struct st_pulse st_pulse;

/* Every rank calls this, and waits for the others. NULL when memory runs out. */
st_pulse *st_pulse_create(void);

/* Likewise; afterwards no beat is under way. */
void st_pulse_destroy(st_pulse *pulse);

/* Sends one to each peer that has taken the last. */
void st_pulse_beat(st_pulse *pulse);

/* Takes a beat that has arrived, and returns its sender; or -1. */
int st_pulse_hear(st_pulse *pulse);
