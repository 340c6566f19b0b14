/* Hashes of what a workload's weights and data hold, so that a resumed run notices a change. They
 * go by the values, and not by a file's name, time, layout or compression. */
#pragma once

#include "suite/workload.h"

/* Each is 0 where the values are generated, and so follow from the options. */
typedef struct {
    uint64_t weights, data;
} st_digests;

typedef struct {
    int64_t batches; /* these first ones are hashed, however large the data is */
    void (*progress)(void *context, double expected_seconds);
    void *context;
} st_digest_options;

/* Hashes all the weights, and each dataset up to 2^28 elements. Of a larger one it takes that
 * many, or the options' batches if they are more, and 256 stretches from the rest. */
st_status st_workload_digest(const st_workload *workload, const st_digest_options *options,
                             st_digests *digests, st_error *error);

/* For a file whose format only an outside runner knows: its first GiB, and 256 stretches from the
 * rest. 0 if it is no regular file that can be read. */
uint64_t st_file_digest(const char *path);
