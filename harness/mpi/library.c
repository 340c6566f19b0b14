/* The calls that MPI allows before MPI_Init. */
#include "harness/mpi/library.h"

#include <mpi.h>
#include <stdio.h>
#include <string.h>

st_mpi_name st_mpi_library(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    st_mpi_name name;
    version[strcspn(version, ",\n")] = '\0';
    /* MPICH and its descendants say "MPICH Version:\t4.0.2". */
    const char *colon = strchr(version, ':');
    const char *number = colon ? colon + strspn(colon, ": \t") : NULL;
    if (number)
        snprintf(name.text, sizeof name.text, "%.*s %.30s", (int)strcspn(version, " "), version,
                 number);
    else
        snprintf(name.text, sizeof name.text, "%.63s", version);
    return name;
}

/* Up to version 4, Open MPI can be built with a component for each PMI. The tool interface has a
 * category for every component that is there. It stays open, since not all versions can start after
 * it has been closed. */
static bool has_component(const char *category) {
    int threading, index;
    return MPI_T_init_thread(MPI_THREAD_MULTIPLE, &threading) == MPI_SUCCESS &&
           MPI_T_category_get_index(category, &index) == MPI_SUCCESS;
}

bool st_mpi_speaks(st_wire_up wire_up) {
    if (!strstr(st_mpi_library().text, "Open MPI"))
        return wire_up != ST_NO_WIRE_UP;
    switch (wire_up) {
    case ST_PMIX:
        return true;
    case ST_SLURM_PMI:
        return has_component("opal_pmix_s2") || has_component("opal_pmix_s1");
    case ST_CRAY_PMI:
        return has_component("opal_pmix_cray");
    case ST_FLUX_PMI:
        return has_component("opal_pmix_flux");
    default:
        return false;
    }
}
