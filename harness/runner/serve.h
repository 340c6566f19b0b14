/* steptune's own runner: a child process that owns the device, and answers the requests of
 * "harness/protocol/protocol.h" by planning and running steps with our executor. */
#pragma once

#include "harness/runner/server.h"

/* Answers requests on the socket, which it takes, until the other end closes. A request that fails
 * is answered with its error; only a broken socket fails this call. */
st_status st_serve(int socket, st_device_factory *create_device, st_error *error);

/* The whole life of the process that ST_RUNNER_COMMAND starts. */
st_status st_runner_main(st_error *error);
