/* The protocol: what a rank and its runner say to each other. A runner is a child process that
 * trains one model when it is asked to. steptune's own speaks this like any other, and
 * docs/reference/runners.md specifies it. Each message is a line that holds one JSON object:
 *
 *   request     {"request": "open" | "plan" | "reference" | "trial" | "probe" | "quality", ...}
 *   heartbeat   {"event": "progress", "expected_seconds": 1.2}, any number before the reply
 *   reply       the request's own keys, {"declined": "why"}, or {"error": {...}}
 *
 * Messages stay JSON all the way to whoever uses them. A rank first checks each reply, and fills in
 * its defaults ("harness/protocol/replies.h"), so that the rest can read any key without a test. */
#pragma once

#include <stdint.h>

enum { ST_PROTOCOL_VERSION = 1 };

/* The command that makes steptune itself a runner. It is not for users. */
#define ST_RUNNER_COMMAND "internal-runner"

/* A runner's descriptors. Messages go over the first. The others are the relay, by which its
 * collectives reach its rank, which calls MPI: the runner puts the data in the window, which both
 * have mapped, sends a call, and waits for one byte: whether the window now holds the result. */
enum { ST_RUNNER_SOCKET = 3, ST_RELAY_SOCKET, ST_RELAY_WINDOW };
enum { ST_RELAY_WINDOW_BYTES = 4 << 20 };

/* A sum is of `count` floats. For a gather, the runner's `count` bytes lie at its rank's place
 * among those of all. */
typedef enum { ST_RELAY_SUM = 1, ST_RELAY_GATHER } st_relay_kind;
typedef struct {
    int64_t kind, count;
} st_relay_call;

enum {
    ST_MAX_STEPS = 1000000, /* of a trial: timed, and again untimed */
    ST_PROJECTIONS = 8,     /* that follow the norm in a gradient's fingerprint */
    ST_REFERENCE_RUNS = 4,  /* the first at the initial weights, and the others perturbed */
};
