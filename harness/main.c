/* The program: reads the command line, runs the command, and reports how it went. */
#include "core/text/json.h"
#include "core/text/utf8.h"
#include "harness/cli/arguments.h"
#include "harness/cli/events.h"
#include "harness/cli/print/manual.h"
#include "harness/mpi/launcher.h"
#include "harness/protocol/protocol.h"
#include "harness/runner/serve.h"
#include "harness/runner/solving.h"
#include "kernels/cpu/limits.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* A launcher ends the job when the first rank fails, so the silent ranks let rank 0 speak first. */
enum { COURTESY_MS = 500 };

/* Processes that cannot meet do not know that rank 0 is there to speak, so each of them `speaks`.
 */
static st_status run_command(const st_command *command, const st_settings *settings, bool *speaks,
                             st_error *error) {
    bool uses_ranks = command->bit & ST_FOR_RANKS;
    if (uses_ranks && st_launcher_check(error) != ST_OK) {
        *speaks = true;
        return error->status;
    }
    return *speaks || uses_ranks ? command->run(settings, error) : ST_OK;
}

static st_status dispatch(const st_command *command, const st_settings *settings, bool *speaks,
                          st_error *error) {
    if (!settings->help && !settings->version)
        return run_command(command, settings, speaks, error);
    if (*speaks && settings->help)
        st_print_help(command);
    else if (*speaks)
        puts("steptune " STEPTUNE_VERSION);
    return ST_OK;
}

static st_status flush_output(st_error *error) {
    errno = 0;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return ST_OK;
    return ST_FAIL(error, ST_FAILED, "cannot write to standard output%s%s", errno ? ": " : "",
                   errno ? strerror(errno) : "");
}

static st_status run_command_line(int count, char **arguments, bool *speaks, st_error *error) {
    if (count == 2 && strcmp(arguments[1], ST_RUNNER_COMMAND) == 0)
        return st_runner_main(error);
    if (count == 2 && strcmp(arguments[1], ST_SOLVE_COMMAND) == 0) {
        ST_TRY(st_solve_lines(stdin, stdout, error));
        return flush_output(error);
    }
    if (count == 2 && strcmp(arguments[1], ST_MANUAL_COMMAND) == 0) {
        st_print_manual();
        return flush_output(error);
    }
    if (count == 2 && strcmp(arguments[1], ST_COMPLETION_COMMAND) == 0) {
        st_print_completion_words();
        return flush_output(error);
    }
    st_pool pool = {0};
    const st_command *command;
    st_settings settings = {0};
    st_status status = st_parse_arguments(&pool, count, arguments, &command, &settings, error);
    if (status == ST_OK)
        status = dispatch(command, &settings, speaks, error);
    if (status != ST_OK && *speaks && settings.from_python)
        st_print_event("error", st_json_text(st_text_tame_lines(error->message)));
    st_pool_release(&pool);
    return status == ST_OK ? flush_output(error) : status;
}

int main(int count, char **arguments) {
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size becomes a write error, like a full disk */
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, we could not learn how a runner ended */
    st_spare_address_space();
    bool speaks = st_launcher_rank() <= 0;
    st_error error = {0};
    st_status status = run_command_line(count, arguments, &speaks, &error);
    if (status == ST_OK)
        return EXIT_SUCCESS;
    fflush(stdout);
    if (speaks)
        fprintf(stderr, "steptune: %s\n", st_text_tame_lines(error.message));
    else
        poll(NULL, 0, COURTESY_MS);
    return (int)st_exit_status(status);
}
