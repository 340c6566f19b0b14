/* Matches a data file's datasets with a model's inputs and target, and says what does not fit. */
#include "core/text/names.h"
#include "suite/data/data.h"

#include <inttypes.h>
#include <string.h>

#define TARGET_PATH "/target"
#define INPUTS_PATH "/inputs"
#define VALIDATION_PATH "/validation"

static const char *const roots[ST_SPLIT_COUNT] = {"", VALIDATION_PATH};

st_status st_data_open_target(const st_data *data, st_split split, st_dataset *dataset,
                              st_error *error) {
    const char *path = split == ST_FOR_TRAINING ? TARGET_PATH : VALIDATION_PATH TARGET_PATH;
    if (!st_data_file_has(data->file, path))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "there is no dataset %s; a data file holds %s" INPUTS_PATH
                       "/<input name> and %s",
                       path, roots[split], path);
    return st_dataset_open(data->file, path, dataset, error);
}

static st_status open_input(st_workload *workload, st_feed *feed, st_split split,
                            const st_texts *present, st_error *error) {
    const char *path =
        st_pool_format(&workload->pool, "%s" INPUTS_PATH "/%s", roots[split], feed->name);
    if (!path)
        return ST_OUT_OF_MEMORY(error);
    if (st_data_file_has(workload->data->file, path))
        return st_dataset_open(workload->data->file, path, &feed->datasets[split], error);
    char names[512] = "nothing";
    if (present->count > 0)
        st_names_join(ST_NAMES(present->items, present->count), names, sizeof names);
    return ST_FAIL(error, ST_BAD_INPUT,
                   "there is no dataset %s for the model's input \"%s\"; %s" INPUTS_PATH
                   " holds %s",
                   path, feed->name, roots[split], names);
}

static int64_t rows_of(const st_shape *shape) {
    return shape->rank > 0 ? shape->sizes[0] : 1;
}

static st_status check_type(const st_feed *feed, const st_dataset *dataset, st_error *error) {
    if (!dataset->is_float || feed->type.dtype == ST_F32)
        return ST_OK;
    if (feed->role == ST_ROLE_TARGET)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s holds floats, but cross_entropy needs integer labels; store them "
                       "as integers, or give --loss mse",
                       dataset->path);
    return ST_FAIL(error, ST_BAD_INPUT, "%s holds floats, but the model's input is %s",
                   dataset->path, st_dtype_name(feed->type.dtype));
}

static st_shape of_one_sample(const st_shape *shape) {
    st_shape sample = {0};
    for (int axis = 1; axis < shape->rank; axis++)
        if (shape->sizes[axis] != 1)
            sample.sizes[sample.rank++] = shape->sizes[axis];
    return sample;
}

bool st_target_fits(const st_shape *stored, const st_shape *of_batch) {
    st_shape a = of_one_sample(stored), b = of_one_sample(of_batch);
    return st_shape_equal(&a, &b) && (stored->rank > 0 || of_batch->rank == 0);
}

/* Advice for a target that may be meant for the other loss. */
static const char *other_loss(const st_workload *workload, const st_dataset *target) {
    if (workload->training.loss == ST_LOSS_MSE)
        return target->is_float ? ". If these are class labels, store them as integers" : "";
    return st_target_fits(&target->shape, &workload->output_shape)
               ? ". For a target of the output's own shape, give --loss mse"
               : "";
}

static st_status check_shape(const st_workload *workload, const st_feed *feed,
                             const st_dataset *dataset, st_error *error) {
    const st_shape *found = &dataset->shape;
    st_shape expected = feed->type.shape;
    if (expected.rank > 0)
        expected.sizes[0] = rows_of(found);
    if (feed->role == ST_ROLE_TARGET ? !st_target_fits(found, &expected)
                                     : !st_shape_equal(found, &expected))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s has shape %s, but %s takes %s; only the first axis, of samples, may "
                       "differ%s",
                       dataset->path, st_format_shape(found).text,
                       feed->role == ST_ROLE_TARGET ? st_loss_names[workload->training.loss]
                                                    : "the model",
                       st_format_shape(&feed->type.shape).text,
                       feed->role == ST_ROLE_TARGET ? other_loss(workload, dataset) : "");
    if (rows_of(found) == 0 && rows_of(&feed->type.shape) > 0)
        return ST_FAIL(error, ST_BAD_INPUT, "%s holds no samples", dataset->path);
    return ST_OK;
}

/* So that a type that cannot be converted shows now, and not in the first trial. */
static st_status check_readable(const st_feed *feed, const st_dataset *dataset, st_error *error) {
    int64_t element;
    int64_t count = st_shape_elements(&dataset->shape) > 0;
    return st_dataset_read(dataset, feed->type.dtype, 0, count, &element, error);
}

/* Datasets must last for equally many steps. One whose first axis is not the batch, such as a table
 * of positions, may instead hold just what one step takes. */
static st_status check_sample_counts(st_workload *workload, st_split split, st_error *error) {
    const st_feed *model = NULL;
    for (int32_t i = 0; i < workload->data->feeds.count; i++) {
        const st_feed *feed = &workload->data->feeds.items[i];
        int64_t rows = rows_of(&feed->datasets[split].shape),
                each_step = rows_of(&feed->type.shape);
        if (feed->type.shape.rank == 0 || each_step == 0 ||
            (each_step != workload->batch && rows == each_step))
            continue;
        if (!model)
            model = feed;
        int64_t model_rows = rows_of(&model->datasets[split].shape);
        if ((__int128)rows * rows_of(&model->type.shape) != (__int128)model_rows * each_step)
            return ST_FAIL(error, ST_BAD_INPUT,
                           "%s has %" PRId64 " samples, but %s has %" PRId64
                           "; a step takes %" PRId64 " and %" PRId64,
                           model->datasets[split].path, model_rows, feed->datasets[split].path,
                           rows, rows_of(&model->type.shape), each_step);
    }
    if (split == ST_FOR_VALIDATION) { /* a last, partial batch is left out */
        int64_t whole =
            model ? rows_of(&model->datasets[split].shape) / rows_of(&model->type.shape) : 0;
        workload->validation_batches = whole > 0 ? whole : 1;
    }
    if (!model || rows_of(&model->datasets[split].shape) >= rows_of(&model->type.shape))
        return ST_OK;
    return st_workload_warn(
        workload,
        st_pool_format(&workload->pool,
                       "%s: %s has fewer samples than a batch, so they repeat. That does for "
                       "timing; to judge losses and gradients, add samples or lower the batch",
                       workload->data->path, model->datasets[split].path),
        error);
}

/* A slash in an input's name makes a group in the file. */
static bool is_used(const st_data *data, const char *name) {
    size_t length = strlen(name);
    for (int32_t i = 0; i < data->feeds.count; i++) {
        const st_feed *feed = &data->feeds.items[i];
        const char *input = feed->name + strspn(feed->name, "/");
        if (feed->role == ST_ROLE_INPUT && strcspn(input, "/") == length &&
            strncmp(input, name, length) == 0)
            return true;
    }
    return false;
}

static st_status warn_of_unused(st_workload *workload, const st_texts *present, st_error *error) {
    for (int32_t i = 0; i < present->count; i++) {
        if (is_used(workload->data, present->items[i]))
            continue;
        const char *warning = st_pool_format(
            &workload->pool,
            "%s: " INPUTS_PATH "/%s is ignored, since the model has no such input; if it is meant "
            "for one, give it the name that `steptune inspect` lists",
            workload->data->path, present->items[i]);
        ST_TRY(st_workload_warn(workload, warning, error));
    }
    return ST_OK;
}

static st_status match_split(st_workload *workload, st_split split, st_error *error) {
    st_data *data = workload->data;
    st_texts present = {0};
    ST_TRY(st_data_file_list(data->file,
                             split == ST_FOR_TRAINING ? INPUTS_PATH : VALIDATION_PATH INPUTS_PATH,
                             &workload->pool, &present, error));
    for (int32_t i = 0; i < data->feeds.count; i++) {
        st_feed *feed = &data->feeds.items[i];
        st_dataset *dataset = &feed->datasets[split];
        ST_TRY(feed->role == ST_ROLE_TARGET ? st_data_open_target(data, split, dataset, error)
                                            : open_input(workload, feed, split, &present, error));
        ST_TRY(check_type(feed, dataset, error));
        ST_TRY(check_shape(workload, feed, dataset, error));
        ST_TRY(check_readable(feed, dataset, error));
    }
    ST_TRY(check_sample_counts(workload, split, error));
    return split == ST_FOR_TRAINING ? warn_of_unused(workload, &present, error) : ST_OK;
}

st_status st_data_match_datasets(st_workload *workload, st_error *error) {
    ST_TRY(match_split(workload, ST_FOR_TRAINING, error));
    if (!st_data_file_has(workload->data->file, VALIDATION_PATH))
        return ST_OK;
    return match_split(workload, ST_FOR_VALIDATION, error);
}
