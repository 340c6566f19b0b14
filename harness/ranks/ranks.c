/* Starting and ending the ranks, and the signals that stop them. */
#include "harness/ranks/ranks.h"

#include "core/base/map.h"
#include "core/text/utf8.h"
#include "harness/mpi/launcher.h"
#include "harness/settings/values.h"

#include <stdlib.h>
#include <string.h>

static volatile sig_atomic_t stop_signal;

static void note_signal(int number) {
    stop_signal = number;
}

/* A signal that came ignored, as under nohup, stays so. */
static void catch_signals(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1};
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART}, before;
    for (int i = 0; i < ST_COUNT(numbers); i++)
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
}

st_status st_check_devices_apart(const st_transport *transport, const char *const *identities,
                                 st_error *error) {
    st_pool pool = {0};
    st_map owners = {0};
    st_status status = ST_OK;
    for (int rank = 0; rank < transport->size && status == ST_OK; rank++) {
        const char *const *owner = *identities[rank] ? st_map_get(&owners, identities[rank]) : NULL;
        if (owner)
            status = ST_FAIL(
                error, ST_BAD_INPUT,
                "on %s, ranks %d and %d have the same GPU (%s); start one rank for each "
                "GPU, as with mpirun --map-by ppr:GPUS:node or srun --ntasks-per-node=GPUS",
                transport->places[rank].host, (int)(owner - identities), rank, identities[rank]);
        else if (!st_map_put(&pool, &owners, identities[rank], (void *)&identities[rank]))
            status = ST_OUT_OF_MEMORY(error);
    }
    st_pool_release(&pool);
    return status;
}

st_status st_ranks_await(st_ranks *ranks, st_dispatch *dispatch, json_t *told, st_error *error) {
    st_transport *transport = ranks->worker.transport;
    for (bool stirred = true; dispatch->missing > 0;) {
        int rank;
        json_t *report;
        ST_TRY(st_worker_step(&ranks->worker, stirred, error));
        ST_TRY(st_dispatch_receive(transport, &rank, &report, error));
        stirred = report != NULL;
        if (report)
            ST_TRY(st_dispatch_note(transport, dispatch, rank, report, error));
    }
    st_dispatch_warn(dispatch, transport->size > 1, told, ranks->display);
    return ST_OK;
}

static bool uses_ranks(const st_settings *settings) {
    return settings->command & ST_FOR_RANKS;
}

/* `run` makes one group of all. Every rank comes to the same verdict. */
static st_status form_groups(const st_settings *settings, st_transport *transport,
                             st_display *display, st_error *error) {
    ST_TRY(st_launcher_check_size(transport->size, error));
    int size = settings->command == ST_FOR_TUNE ? (int)settings->group_size : transport->size;
    if (st_settings_given(settings, "--ranks-per-trial") && settings->group_size != size)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--ranks-per-trial %d: run makes one group of all ranks, and this job has "
                       "%d; start it under mpirun -np %d",
                       (int)settings->group_size, size, (int)settings->group_size);
    if (transport->size % size != 0)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--ranks-per-trial %d does not divide the %d rank%s of this job", size,
                       transport->size, st_plural(transport->size));
    if (transport->rank == 0 && transport->size > 1 && !transport->is_watched)
        st_display_warn(
            display,
            "%s does not allow threads here, so a rank that stops answering will hang the job; "
            "give the job a time limit, or use an MPI built with thread support",
            transport->library);

    return size > 1 ? transport->functions->form_groups(transport, size, error) : ST_OK;
}

static st_status follow(st_worker *worker, st_error *error) {
    while (!worker->dismissed)
        ST_TRY(st_worker_step(worker, false, error));
    return ST_FAIL(error, worker->exit_status, "rank 0 gives the cause");
}

/* Makes a failure that no command has seen ready for the user. Rank 0 may know nothing of it, so
 * another rank says it itself. */
static st_status announce(const st_settings *settings, int rank, st_error *error) {
    if (error->status == ST_STOPPED && settings->command == ST_FOR_TUNE)
        st_error_set(error, ST_STOPPED, "%s; " ST_HOW_TO_RESUME, error->message);
    if (rank != 0)
        fprintf(stderr, "steptune: rank %d: %s\n", rank, st_text_tame_lines(error->message));
    return error->status;
}

/* glibc keeps freed blocks of up to 32 MiB in its heap, and often cannot use them again for aligned
 * tensors, so that recomputing saves nothing. We leave that setting to the user, since the training
 * needs it as much as the trials do. */
static void explain_limit(const st_settings *settings, const st_worker *worker, st_error *error) {
    if (error->status == ST_NO_FIT && settings->budgets.items[0].kind == ST_BUDGET_DEFAULT)
        st_error_set(error, ST_NO_FIT, "%s; free memory is limited by %s", error->message,
                     worker->room.limit);
    else if (worker->runner_command != worker->command && error->status == ST_NO_MEMORY &&
             !getenv("MALLOC_MMAP_THRESHOLD_"))
        st_error_set(error, error->status,
                     "%s; raise it, or keep gaps out of the heap with "
                     "MALLOC_MMAP_THRESHOLD_=131072, here and in training",
                     error->message);
}

/* Does this rank's part, and parts from the others. */
static st_status take_part(const st_settings *settings, st_leader *lead, st_ranks *ranks,
                           st_error *error) {
    st_worker *worker = &ranks->worker;
    st_transport *transport = worker->transport;
    int rank = transport->rank;
    bool together = true;
    st_status status =
        uses_ranks(settings) ? form_groups(settings, transport, ranks->display, error) : ST_OK;
    if (status == ST_OK && rank == 0) {
        status = lead(settings, ranks, error);
        if (status != ST_OK && *worker->room.limit)
            explain_limit(settings, worker, error);
        together = st_dismiss_workers(transport, status, &(st_error){0}) == ST_OK;
    } else if (status == ST_OK) {
        status = follow(worker, error);
        together = worker->dismissed;
        if (!together)
            announce(settings, rank, error);
    }
    fflush(stdout); /* the job may be ended from outside while we wait for the others */
    st_worker_release(worker, together);
    st_error parting;
    if (transport->functions->destroy(transport, together, &parting) == ST_OK)
        return status;
    if (rank == 0 && status != ST_OK) {
        if (!strstr(error->message, parting.message))
            st_error_set(error, status, "%s; then %s", error->message, parting.message);
        return status;
    }
    *error = parting;
    return announce(settings, rank, error);
}

st_status st_lead_ranks(const st_settings *settings, st_display *display, st_leader *lead,
                        st_error *error) {
    st_ranks ranks = {{.command = settings->runner_words, .stop = &stop_signal}, display};
    st_transport **transport = &ranks.worker.transport;
    if (uses_ranks(settings))
        catch_signals();
    ST_TRY(uses_ranks(settings)
               ? st_transport_create(settings->rank_timeout_seconds, transport, error)
               : st_transport_create_single(transport, error));
    st_status status = take_part(settings, lead, &ranks, error);
    /* Only `tune` can be resumed; any other command ends as the signal would have had it. */
    if (status == ST_STOPPED && stop_signal && settings->command != ST_FOR_TUNE) {
        signal(stop_signal, SIG_DFL);
        raise(stop_signal);
    }
    return status;
}
