/* Sets up a workload's feeds, reads batches from them, and checks their values. */
#include "suite/data/data.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* In elements. Reading all of a dataset that is larger than memory would take minutes. */
enum { CHECKED_AT_ONCE = 1 << 18, CHECKED_AT_START = 1 << 24 };

static st_status in_file(const st_data *data, st_status status, st_error *error) {
    if (status != ST_OK)
        st_error_locate(error, "%s", data->path);
    return status;
}

static st_status add_inputs(st_workload *workload, st_error *error) {
    const st_graph *graph = workload->forward;
    const st_range **ranges;
    ST_TRY(st_find_index_ranges(&workload->pool, graph, &ranges, error));
    for (int32_t id = 0; id < graph->tensors.count; id++) {
        const st_tensor *tensor = graph->tensors.items[id];
        if (tensor->role != ST_ROLE_INPUT)
            continue;
        st_feed feed = {.role = ST_ROLE_INPUT,
                        .name = tensor->name,
                        .type = {tensor->dtype, tensor->shape},
                        .ranges = ranges[id],
                        .purpose = st_find_purpose(graph, tensor)};
        if (!ST_PUSH(&workload->pool, &workload->data->feeds, feed))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

static st_status add_target(st_workload *workload, st_error *error) {
    const st_tensor *output = workload->forward->output;
    st_feed feed = {.role = ST_ROLE_TARGET,
                    .name = "target",
                    .type = st_target_type(output, workload->training.loss)};
    if (workload->training.loss == ST_LOSS_CROSS_ENTROPY)
        feed.classes = st_size(output, -1);
    return ST_PUSH(&workload->pool, &workload->data->feeds, feed) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

/* The first axis that the output shares with an input; failing that, the first input's. */
static int64_t find_batch(const st_workload *workload) {
    int64_t outputs = st_size(workload->forward->output, 0), batch = 0;
    for (int32_t i = 0; i < workload->data->feeds.count; i++) {
        const st_feed *feed = &workload->data->feeds.items[i];
        if (feed->role == ST_ROLE_INPUT && feed->type.shape.rank > 0 &&
            (batch == 0 || feed->type.shape.sizes[0] == outputs))
            batch = feed->type.shape.sizes[0];
    }
    return batch > 0 ? batch : outputs;
}

/* Whether any of the first `count` labels is ignored, or else whether any is not. */
static st_status find_label(const st_dataset *labels, int64_t count, bool ignored, bool *found,
                            st_error *error) {
    int64_t piece[1024];
    *found = false;
    for (int64_t first = 0; first < count && !*found; first += ST_COUNT(piece)) {
        int64_t taken = count - first < ST_COUNT(piece) ? count - first : ST_COUNT(piece);
        ST_TRY(st_dataset_read(labels, ST_I64, first, taken, piece, error));
        for (int64_t i = 0; i < taken; i++)
            *found |= (piece[i] == ST_IGNORED_TARGET) == ignored;
    }
    return ST_OK;
}

/* A model that got mse would learn as numbers the labels that were meant to be ignored. */
static st_status refuse_ignored_labels(const st_dataset *labels, st_error *error) {
    int64_t count = st_shape_elements(&labels->shape);
    bool found;
    ST_TRY(find_label(labels, count < CHECKED_AT_START ? count : CHECKED_AT_START, true, &found,
                      error));
    if (!found)
        return ST_OK;
    return ST_FAIL(error, ST_BAD_INPUT,
                   "%s holds -100, which only cross_entropy ignores, and a model with one output "
                   "value gets mse; tune it with --torch, or give --loss mse if -100 is a value to "
                   "learn",
                   labels->path);
}

static st_status warn_if_all_ignored(st_workload *workload, st_error *error) {
    const st_data *data = workload->data;
    const st_feed *feed = &data->feeds.items[data->feeds.count - 1];
    const st_dataset *dataset = &feed->datasets[ST_FOR_TRAINING];
    int64_t stored = st_shape_elements(&dataset->shape);
    int64_t count = st_shape_elements(&feed->type.shape);
    count = count < stored ? count : stored;
    if (feed->classes == 0 || count == 0)
        return ST_OK;
    bool has_targets;
    ST_TRY(find_label(dataset, count, false, &has_targets, error));
    if (has_targets)
        return ST_OK;
    return st_workload_warn(
        workload,
        st_pool_format(&workload->pool,
                       "%s: every target of the first batch is -100, so its loss is NaN and its "
                       "gradients are zero; put samples that have targets first",
                       data->path),
        error);
}

st_status st_data_create(st_workload *workload, const st_workload_spec *spec, st_error *error) {
    const char *path = spec->data;
    st_data *data = workload->data = ST_NEW(&workload->pool, st_data, 1);
    if (!data || (path && !(data->path = st_pool_text(&workload->pool, path, strlen(path)))))
        return ST_OUT_OF_MEMORY(error);
    st_dataset target;
    if (path) {
        ST_TRY(in_file(data, st_data_file_open(path, &data->file, error), error));
        ST_TRY(in_file(data, st_data_open_target(data, ST_FOR_TRAINING, &target, error), error));
    }
    ST_TRY(add_inputs(workload, error));
    workload->batch = find_batch(workload);
    if (st_choose_loss(workload, spec, path ? &target : NULL, error) != ST_OK) {
        st_error_locate(error, "%s", spec->model);
        return error->status;
    }
    ST_TRY(add_target(workload, error));
    if (!path)
        return ST_OK;
    ST_TRY(in_file(data, st_data_match_datasets(workload, error), error));
    if (workload->training.loss == ST_LOSS_MSE && !spec->loss && !target.is_float)
        ST_TRY(in_file(data, refuse_ignored_labels(&target, error), error));
    return in_file(data, warn_if_all_ignored(workload, error), error);
}

static const st_feed *find_feed(const st_data *data, const st_tensor *leaf) {
    for (int32_t i = 0; i < data->feeds.count; i++) {
        const st_feed *feed = &data->feeds.items[i];
        if (feed->role == leaf->role &&
            (leaf->role == ST_ROLE_TARGET || (leaf->name && strcmp(feed->name, leaf->name) == 0)))
            return feed;
    }
    return NULL;
}

/* `element` counts through the whole dataset. */
static st_status check_value(const st_feed *feed, const st_dataset *dataset, int64_t element,
                             int64_t value, int64_t batch_elements, st_error *error) {
    bool is_label = feed->classes > 0;
    st_range range =
        is_label ? (st_range){0, feed->classes - 1} : feed->ranges[element % batch_elements];
    if ((value >= range.low && value <= range.high) || (is_label && value == ST_IGNORED_TARGET))
        return ST_OK;
    const st_shape *shape = &dataset->shape;
    return ST_FAIL(error, ST_BAD_INPUT,
                   "%s: sample %" PRId64 " has the %s %" PRId64
                   ", which is out of range: the model takes %" PRId64 " to %" PRId64 "%s",
                   dataset->path, element / st_shape_span(shape, 1, shape->rank),
                   is_label ? "label" : "token", value, range.low, range.high,
                   is_label ? ", or -100 for a target to ignore" : "");
}

static bool is_limited(const st_feed *feed) {
    return feed->ranges || feed->classes > 0;
}

static st_status check_values(const st_feed *feed, const st_dataset *dataset, int64_t first,
                              int64_t count, const void *values, st_error *error) {
    int64_t batch_elements = st_shape_elements(&feed->type.shape);
    for (int64_t i = 0; i < count; i++) {
        int64_t value = feed->type.dtype == ST_I64
                            ? ((const int64_t *)values)[i]
                            : (int64_t)fmin(fmax(((const float *)values)[i], -0x1p62), 0x1p62);
        ST_TRY(check_value(feed, dataset, first + i, value, batch_elements, error));
    }
    return ST_OK;
}

static st_status read_batch(const st_feed *feed, const st_dataset *dataset, int64_t batch,
                            int64_t first, int64_t count, char *elements, st_error *error) {
    int64_t total = st_shape_elements(&dataset->shape);
    __int128 start = (__int128)batch * st_shape_elements(&feed->type.shape) + first;
    for (int64_t done = 0; done < count;) {
        int64_t position = (int64_t)((start + done) % total);
        int64_t taken = count - done < total - position ? count - done : total - position;
        char *piece = elements + done * st_dtype_bytes(feed->type.dtype);
        ST_TRY(st_dataset_read(dataset, feed->type.dtype, position, taken, piece, error));
        if (is_limited(feed) && position + taken > CHECKED_AT_START)
            ST_TRY(check_values(feed, dataset, position, taken, piece, error));
        done += taken;
    }
    return ST_OK;
}

st_status st_workload_read(const st_workload *workload, const st_tensor *leaf, st_split split,
                           int64_t batch, int64_t first, int64_t count, void *elements,
                           st_error *error) {
    const st_data *data = workload->data;
    const st_feed *feed = find_feed(data, leaf);
    if (!feed || feed->type.dtype != leaf->dtype || batch < 0 ||
        (split == ST_FOR_VALIDATION && !workload->validation_batches) || first < 0 ||
        count > st_shape_elements(&feed->type.shape) - first)
        return ST_FAIL(error, ST_FAILED, "the workload has no such data for \"%s\"",
                       leaf->name ? leaf->name : "");
    if (data->file)
        return in_file(
            data, read_batch(feed, &feed->datasets[split], batch, first, count, elements, error),
            error);
    st_feed_synthesise(feed, workload->seed, batch, first, count, elements);
    return ST_OK;
}

st_status st_workload_count_targets(const st_workload *workload, st_split split, int64_t batch,
                                    int64_t *targets, st_error *error) {
    const st_data *data = workload->data;
    const st_feed *feed = &data->feeds.items[data->feeds.count - 1];
    int64_t count = *targets = st_shape_elements(&feed->type.shape), piece[1024];
    for (int64_t first = 0; data->file && feed->classes > 0 && first < count;
         first += ST_COUNT(piece)) {
        int64_t taken = count - first < ST_COUNT(piece) ? count - first : ST_COUNT(piece);
        ST_TRY(in_file(
            data,
            read_batch(feed, &feed->datasets[split], batch, first, taken, (char *)piece, error),
            error));
        for (int64_t i = 0; i < taken; i++)
            *targets -= piece[i] == ST_IGNORED_TARGET;
    }
    return ST_OK;
}

static st_status check_feed(const st_feed *feed, const st_dataset *dataset, int64_t *values,
                            st_error *error) {
    if (!dataset->path || !is_limited(feed))
        return ST_OK;
    int64_t total = st_shape_elements(&dataset->shape);
    for (int64_t first = 0; first < total && first < CHECKED_AT_START; first += CHECKED_AT_ONCE) {
        int64_t count = total - first < CHECKED_AT_ONCE ? total - first : CHECKED_AT_ONCE;
        ST_TRY(st_dataset_read(dataset, feed->type.dtype, first, count, values, error));
        ST_TRY(check_values(feed, dataset, first, count, values, error));
    }
    return ST_OK;
}

st_status st_workload_check_data(const st_workload *workload, st_error *error) {
    const st_data *data = workload->data;
    if (!data->file)
        return ST_OK;
    st_pool scratch = {0};
    int64_t *values = ST_NEW(&scratch, int64_t, CHECKED_AT_ONCE);
    st_status status = values ? ST_OK : ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < data->feeds.count && status == ST_OK; i++)
        for (int split = 0; split < ST_SPLIT_COUNT && status == ST_OK; split++)
            status = check_feed(&data->feeds.items[i], &data->feeds.items[i].datasets[split],
                                values, error);
    st_pool_release(&scratch);
    return in_file(data, status, error);
}
