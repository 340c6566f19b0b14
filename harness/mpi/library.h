/* What the MPI library tells of itself before it is started. */
#pragma once

#include <stdbool.h>

typedef struct {
    char text[64]; /* "Open MPI v4.1.4" */
} st_mpi_name;

st_mpi_name st_mpi_library(void);

/* How a launcher lets its processes find one another. */
typedef enum {
    ST_NO_WIRE_UP,
    ST_PMIX,
    ST_PMI, /* as MPICH and its descendants have it */
    ST_SLURM_PMI,
    ST_CRAY_PMI,
    ST_FLUX_PMI,
} st_wire_up;

/* False if MPI_Init would abort, or take each process for a job of its own. Only Open MPI tells;
 * any other library is worth a try. */
bool st_mpi_speaks(st_wire_up wire_up);
