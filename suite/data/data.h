/* A workload's data: for each input and for the target, a feed from a dataset or a generator. */
#pragma once

#include "suite/data/file.h"
#include "suite/data/ranges.h"
#include "suite/workload.h"

typedef enum { ST_INPUT_PLAIN, ST_INPUT_MASK, ST_INPUT_POSITIONS } st_input_purpose;

typedef struct {
    st_role role;
    const char *name;
    st_type type;           /* of one batch */
    const st_range *ranges; /* by element, for an input that indexes tables; else NULL */
    int64_t classes;        /* for labels; else 0 */
    st_dataset datasets[ST_SPLIT_COUNT]; /* where the file has them */
    st_input_purpose purpose;
} st_feed;

struct st_data {
    const char *path;       /* NULL for synthetic data */
    st_data_file *file;     /* likewise */
    st_data_file *weights;  /* of --weights, or NULL */
    ST_LIST(st_feed) feeds; /* the inputs, then the target */
};

/* Sets `data` and `batch` of a workload that has its graph, and settles its loss. */
st_status st_data_create(st_workload *workload, const st_workload_spec *spec, st_error *error);

/* match.c. Messages do not name the file. */
st_status st_data_open_target(const st_data *data, st_split split, st_dataset *dataset,
                              st_error *error);
st_status st_data_match_datasets(st_workload *workload, st_error *error);

/* Whether stored targets suit a batch's: apart from the number of samples, and from axes of size 1,
 * as in labels of shape [N, 1]. */
bool st_target_fits(const st_shape *stored, const st_shape *of_batch);

/* classes.c. `target` is NULL for synthetic data. Messages do not name the model. */
st_status st_choose_loss(st_workload *workload, const st_workload_spec *spec,
                         const st_dataset *target, st_error *error);

/* weights.c */
st_status st_workload_take_weights(st_workload *workload, const char *path, st_error *error);

/* purpose.c */
st_input_purpose st_find_purpose(const st_graph *graph, const st_tensor *input);

/* synthetic.c */
void st_feed_synthesise(const st_feed *feed, uint64_t seed, int64_t batch, int64_t first,
                        int64_t count, void *elements);
