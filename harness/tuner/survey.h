/* The survey: what the first stages of a tuning find out about the ranks and the workloads. */
#pragma once

#include "harness/protocol/capabilities.h"
#include "suite/digest.h"

typedef struct {
    const char *kind, *name, *libraries;
    const char *identity; /* of a device that ranks cannot share; else "" */
    const char *note;     /* on how it was chosen, for the user; or "" */
    int threads;
    int64_t free_bytes;
} st_surveyed_device;

typedef struct {
    int workload;
    int64_t batch;
    uint64_t fingerprint;
    st_digests digests;
    st_file_list files; /* that the runner reads, although no option names them */
} st_surveyed_setup;

/* As its first setup has it. */
typedef struct {
    const char *name;
    const st_capabilities *capabilities;
    st_space space; /* to search: every knob lists values */
    st_texts warnings;
    int64_t unconstrained_bytes; /* the default candidate's planned peak */
    int64_t *budget_bytes;       /* one for each of its budgets */
} st_surveyed_workload;

typedef struct {
    const char *runner;          /* its name */
    st_surveyed_device *devices; /* one for each rank */
    st_surveyed_setup *setups;
    st_surveyed_workload *workloads;
    int64_t share_bytes; /* the free memory that every rank can count on */
} st_survey;
