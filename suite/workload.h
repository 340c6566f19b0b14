/* A workload: a model, its data, and how it is trained. load.h makes one. */
#pragma once

#include "suite/autodiff.h"
#include "suite/globs.h"
#include "suite/untrained.h"

/* As the user gave it. NULL texts take the defaults. */
typedef struct {
    const char *model;  /* an ONNX file, or a built-in such as "gpt:layers=12" */
    const char *data;   /* an HDF5 file; NULL for synthetic data */
    const char *output; /* the ONNX output that the loss takes */
    const char *loss, *optimizer;
    st_training training; /* but for its loss and optimizer, which those two name */
    uint64_t seed;
    const char *const *dims; /* each "NAME=N" */
    int dim_count;
    const char *name;    /* from a suite file, in place of the model's own */
    const char *weights; /* an HDF5 file from --save-weights, in place of the model's own */
    st_globs recompute, swap;
    st_globs freeze;
    const char *class_axis; /* a whole number */
    bool as_exported;
} st_workload_spec;

/* In a file of weights, the group that holds a dataset for each. */
#define ST_WEIGHTS_GROUP "weights"

typedef enum { ST_FOR_TRAINING, ST_FOR_VALIDATION, ST_SPLIT_COUNT } st_split;

typedef struct st_data st_data;

/* A file that the workload is read from, and that the options do not name. */
typedef struct {
    const char *path;
    const char *what; /* as in "x is ...": "a shard of data.h5" */
} st_workload_file;

typedef ST_LIST(st_workload_file) st_file_list;

typedef struct {
    st_pool pool;
    const char *name; /* the file's name without folder and ending, or the built-in as typed */
    bool is_built_in;
    /* Without dead nodes. A gradient reaches every parameter, and any classes are on the output's
     * last axis. */
    st_graph *forward;
    st_shape output_shape; /* as the model has it */
    int class_axis;        /* of that shape, for cross-entropy */
    uint64_t fingerprint;  /* of `forward`: the same with other weights or another path */
    st_training training;
    uint64_t seed;
    int64_t batch;              /* samples in a step */
    int64_t validation_batches; /* 0 without a /validation/ part */
    st_data *data;
    st_untrained_list untrained;
    st_globs recompute, swap; /* the spec's, which must outlive the workload */
    st_texts warnings;        /* for the user, once */
    /* Why a step might not be the user's. A plan can be looked at all the same. */
    st_texts objections;
    st_file_list files;
} st_workload;

/* Adds to `warnings`. NULL stands for a text that memory did not suffice for. */
st_status st_workload_warn(st_workload *workload, const char *warning, st_error *error);

/* Adds a copy to `objections`, with the same meaning of NULL. */
st_status st_workload_object(st_workload *workload, const char *objection, st_error *error);

/* Fails with the objections, if there are any. */
st_status st_workload_check_runnable(const st_workload *workload, const char *model,
                                     st_error *error);

/* Reads the labels and token ids in the data file, and fails on the first that is out of range. Of
 * a very large dataset it reads the start; `st_workload_read` checks the rest as it comes to it. */
st_status st_workload_check_data(const st_workload *workload, st_error *error);

/* Writes elements [first, first + count) of batch number `batch`, for an input or the target of
 * `forward` or of a graph rebuilt from it. Batches follow the file's order and wrap round. */
st_status st_workload_read(const st_workload *workload, const st_tensor *leaf, st_split split,
                           int64_t batch, int64_t first, int64_t count, void *elements,
                           st_error *error);

/* How many targets of that batch count in its loss. */
st_status st_workload_count_targets(const st_workload *workload, st_split split, int64_t batch,
                                    int64_t *targets, st_error *error);
