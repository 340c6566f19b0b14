/* The tables of columns, and rows to and from JSON. */
#include "results/columns.h"

#include "core/text/json.h"
#include "core/text/json_io.h"
#include "core/text/names.h"
#include "core/text/utf8.h"

#include <math.h>
#include <string.h>

const char *const st_row_status_names[ST_STATUS_COUNT] = {
    "ok", "over_budget", "wrong", "crashed", "out_of_memory", "timeout", "duplicate", "skipped",
};

const char *const st_baseline_names[ST_BASELINE_COUNT] = {
    "plain", "every_block", "microbatches", "sharded", "no_budget", "more_memory",
};

#define COLUMN(row, field, kind) .name = #field, .offset = offsetof(row, field), .type = kind
#define RUN(field, kind) COLUMN(st_run_row, field, ST_COLUMN_##kind)
#define TRIAL(field, kind) COLUMN(st_trial_row, field, ST_COLUMN_##kind)
#define SAMPLE(field, kind) COLUMN(st_sample_row, field, ST_COLUMN_##kind)
#define RANK(field, kind) COLUMN(st_rank_row, field, ST_COLUMN_##kind)
#define BASELINE(field, kind) COLUMN(st_baseline_row, field, ST_COLUMN_##kind)

static const st_column run_columns[] = {
    {RUN(version, TEXT)},      {RUN(command, TEXT)},   {RUN(created, TEXT)},
    {RUN(slurm_job_id, TEXT)}, {RUN(objective, TEXT)}, {RUN(settings, OBJECT)},
};

static const st_column trial_columns[] = {
    {TRIAL(id, INTEGER), .required = true},
    {TRIAL(workload, TEXT), .required = true},
    {TRIAL(budget_bytes, INTEGER), .units = "bytes", .required = true},
    {TRIAL(batch, INTEGER)},
    {TRIAL(ranks, INTEGER)},
    {TRIAL(candidate, OBJECT), .required = true},
    {TRIAL(status, STATUS), .required = true},
    {TRIAL(message, TEXT)},
    {TRIAL(duplicate_of, INTEGER)},
    {TRIAL(rank, INTEGER)},
    {TRIAL(attempt, INTEGER)},
    {TRIAL(step_ms, NUMBER), .units = "ms", .required = true},
    {TRIAL(step_ms_low, NUMBER), .units = "ms"},
    {TRIAL(step_ms_high, NUMBER), .units = "ms"},
    {TRIAL(forward_ms, NUMBER), .units = "ms"},
    {TRIAL(backward_ms, NUMBER), .units = "ms"},
    {TRIAL(optimizer_ms, NUMBER), .units = "ms"},
    {TRIAL(swap_wait_ms, NUMBER), .units = "ms"},
    {TRIAL(communication_ms, NUMBER), .units = "ms"},
    {TRIAL(adjustment, NUMBER), .units = "1"},
    {TRIAL(samples_per_second, NUMBER), .units = "1/s"},
    {TRIAL(tflops_per_second, NUMBER), .units = "Tflop/s"},
    {TRIAL(share_of_peak, NUMBER), .units = "1"},
    {TRIAL(predicted_ms, NUMBER), .units = "ms", .source = ST_FROM_PLAN},
    {TRIAL(predicted_step_ms, NUMBER), .units = "ms", .source = ST_FROM_PLAN},
    {TRIAL(cost_source, TEXT), .source = ST_FROM_PLAN},
    {TRIAL(lower_bound_bytes, INTEGER), .units = "bytes", .source = ST_FROM_PLAN},
    {TRIAL(planned_peak_bytes, INTEGER), .units = "bytes", .source = ST_FROM_PLAN},
    {TRIAL(measured_peak_bytes, INTEGER), .units = "bytes", .source = ST_FROM_TRIAL},
    {TRIAL(swapped_bytes, INTEGER), .units = "bytes", .source = ST_FROM_PLAN},
    {TRIAL(flops, NUMBER), .units = "flop", .source = ST_FROM_PLAN},
    {TRIAL(recomputed_flops, NUMBER), .units = "flop", .source = ST_FROM_PLAN},
    {TRIAL(clock_mhz, NUMBER), .units = "MHz"},
    {TRIAL(throttled, FLAG)},
    {TRIAL(gradient_error, NUMBER), .units = "1", .source = ST_FROM_TRIAL},
    {TRIAL(gradient_tolerance, NUMBER), .units = "1", .source = ST_FROM_TRIAL},
    {TRIAL(loss, NUMBER), .units = "1"},
    {TRIAL(parameters, INTEGER), .units = "1"},
    {TRIAL(sparsity, NUMBER), .units = "1", .source = ST_FROM_PLAN},
    {TRIAL(validation_loss, NUMBER), .units = "1"},
    {TRIAL(loss_increase, NUMBER), .units = "1"},
    {TRIAL(vanishing_gradient_score, NUMBER), .units = "decades"},
    {TRIAL(exploding_gradient_score, NUMBER), .units = "decades"},
    {TRIAL(excluded, FLAG)},
    {TRIAL(finalist, FLAG)},
    {TRIAL(tied, FLAG)},
    {TRIAL(pareto, FLAG)},
    {TRIAL(best, FLAG), .required = true},
    {TRIAL(setup, INTEGER)},
    {TRIAL(visits, INTEGER), .units = "1"},
    {TRIAL(description, TEXT), .source = ST_FROM_PLAN},
};

static const st_column sample_columns[] = {
    {SAMPLE(id, INTEGER)},
    {SAMPLE(trial, INTEGER), .required = true},
    {SAMPLE(rank, INTEGER)},
    {SAMPLE(visit, INTEGER)},
    {SAMPLE(step, INTEGER)},
    {SAMPLE(forward_ms, NUMBER), .units = "ms"},
    {SAMPLE(backward_ms, NUMBER), .units = "ms"},
    {SAMPLE(optimizer_ms, NUMBER), .units = "ms"},
    {SAMPLE(swap_wait_ms, NUMBER), .units = "ms"},
    {SAMPLE(communication_ms, NUMBER), .units = "ms"},
    {SAMPLE(clock_mhz, NUMBER), .units = "MHz"},
    {SAMPLE(throttled, FLAG)},
    {SAMPLE(waiting_share, NUMBER), .units = "1", .source = ST_FROM_TRIAL},
    {SAMPLE(neighbour_share, NUMBER), .units = "1", .source = ST_FROM_TRIAL},
    {SAMPLE(stolen_share, NUMBER), .units = "1", .source = ST_FROM_TRIAL},
    {SAMPLE(measured_peak_bytes, INTEGER), .units = "bytes", .source = ST_FROM_TRIAL},
};

static const st_column rank_columns[] = {
    {RANK(rank, INTEGER), .required = true},
    {RANK(attempt, INTEGER)},
    {RANK(host, TEXT)},
    {RANK(device, TEXT)},
    {RANK(threads, INTEGER)},
    {RANK(free_bytes, INTEGER), .units = "bytes"},
    {RANK(libraries, TEXT)},
    {RANK(mpi, TEXT)},
    {RANK(slowdown, NUMBER), .units = "1"},
    {RANK(slow, FLAG)},
};

static const st_column baseline_columns[] = {
    {BASELINE(id, INTEGER)},
    {BASELINE(workload, TEXT), .required = true},
    {BASELINE(budget_bytes, INTEGER), .units = "bytes", .required = true},
    {BASELINE(kind, TEXT), .required = true},
    {BASELINE(candidate, OBJECT), .required = true},
    {BASELINE(description, TEXT)},
    {BASELINE(trial, INTEGER)},
    {BASELINE(batch, INTEGER)},
    {BASELINE(status, STATUS), .required = true},
    {BASELINE(message, TEXT)},
    {BASELINE(planned_peak_bytes, INTEGER), .units = "bytes"},
    {BASELINE(measured_peak_bytes, INTEGER), .units = "bytes"},
    {BASELINE(step_ms, NUMBER), .units = "ms"},
    {BASELINE(ratio, NUMBER), .units = "1"},
    {BASELINE(ratio_low, NUMBER), .units = "1"},
    {BASELINE(ratio_high, NUMBER), .units = "1"},
    {BASELINE(predicted_ratio, NUMBER), .units = "1"},
};

const st_table st_run_table = {"run", run_columns, ST_COUNT(run_columns), sizeof(st_run_row)};
const st_table st_trial_table = {"trials", trial_columns, ST_COUNT(trial_columns),
                                 sizeof(st_trial_row)};
const st_table st_sample_table = {"samples", sample_columns, ST_COUNT(sample_columns),
                                  sizeof(st_sample_row)};
const st_table st_rank_table = {"ranks", rank_columns, ST_COUNT(rank_columns), sizeof(st_rank_row)};
const st_table st_baseline_table = {"baselines", baseline_columns, ST_COUNT(baseline_columns),
                                    sizeof(st_baseline_row)};

void st_row_clear(const st_table *table, void *row) {
    memset(row, 0, table->row_size);
    for (int i = 0; i < table->column_count; i++) {
        const st_column *column = &table->columns[i];
        if (column->type == ST_COLUMN_INTEGER)
            ST_FIELD(int64_t, row, column) = -1;
        else if (column->type == ST_COLUMN_NUMBER)
            ST_FIELD(double, row, column) = NAN;
        else if (column->type == ST_COLUMN_TEXT)
            ST_FIELD(const char *, row, column) = "";
        else if (column->type == ST_COLUMN_OBJECT)
            ST_FIELD(const char *, row, column) = "{}";
    }
}

st_trial_row st_trial_row_blank(void) {
    st_trial_row row;
    st_row_clear(&st_trial_table, &row);
    return row;
}

bool st_row_own_texts(const st_table *table, void *row, st_pool *pool) {
    for (int i = 0; i < table->column_count; i++) {
        const st_column *column = &table->columns[i];
        if (column->type != ST_COLUMN_TEXT && column->type != ST_COLUMN_OBJECT)
            continue;
        const char **text = &ST_FIELD(const char *, row, column);
        *text = st_text_to_utf8(pool, !*text && column->type == ST_COLUMN_OBJECT ? "{}" : *text);
        if (!*text)
            return false;
    }
    return true;
}

const char *st_row_text(const st_column *column, const void *row) {
    if (column->type == ST_COLUMN_STATUS)
        return st_row_status_names[ST_FIELD(const st_row_status, row, column)];
    return ST_FIELD(const char *const, row, column);
}

static st_status check_object(const st_column *column, const char *text, st_error *error) {
    json_t *value;
    if (!st_json_parse(text, &value))
        return ST_OUT_OF_MEMORY(error);
    bool is_object = json_is_object(value);
    json_decref(value);
    return is_object ? ST_OK
                     : ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is not a JSON object", column->name);
}

st_status st_row_set_text(const st_column *column, void *row, const char *text, st_pool *pool,
                          st_error *error) {
    text = text ? text : "";
    if (column->type == ST_COLUMN_STATUS) {
        int status;
        ST_TRY(st_names_parse(ST_NAMES(st_row_status_names, ST_STATUS_COUNT), "status", text,
                              &status, error));
        ST_FIELD(st_row_status, row, column) = (st_row_status)status;
        return ST_OK;
    }
    if (column->type == ST_COLUMN_OBJECT)
        ST_TRY(check_object(column, text, error));
    const char *copy = st_text_to_utf8(pool, text);
    if (!copy)
        return ST_OUT_OF_MEMORY(error);
    ST_FIELD(const char *, row, column) = copy;
    return ST_OK;
}

static json_t *field_to_json(const st_column *column, const void *row, bool stored) {
    switch (column->type) {
    case ST_COLUMN_INTEGER: {
        int64_t value = ST_FIELD(const int64_t, row, column);
        return value < 0 ? json_null() : json_integer(value);
    }
    case ST_COLUMN_NUMBER: {
        double value = ST_FIELD(const double, row, column);
        return isfinite(value) || (stored && isinf(value)) ? st_json_number(value) : json_null();
    }
    case ST_COLUMN_FLAG:
        return json_boolean(ST_FIELD(const bool, row, column));
    case ST_COLUMN_OBJECT: {
        json_t *object;
        return st_json_parse(st_row_text(column, row), &object) ? object : NULL;
    }
    default:
        return json_string(st_row_text(column, row));
    }
}

static json_t *to_json(const st_table *table, const void *row, bool stored) {
    json_t *object = json_object();
    for (int i = 0; i < table->column_count; i++) {
        const st_column *column = &table->columns[i];
        if (json_object_set_new(object, column->name, field_to_json(column, row, stored)) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

json_t *st_row_to_json(const st_table *table, const void *row) {
    return to_json(table, row, false);
}

json_t *st_row_to_stored_json(const st_table *table, const void *row) {
    return to_json(table, row, true);
}

static st_status field_from_json(const st_column *column, const json_t *value, void *row,
                                 st_pool *pool, st_error *error) {
    st_column_type type = column->type;
    if (json_is_null(value) && (type == ST_COLUMN_INTEGER || type == ST_COLUMN_NUMBER))
        return ST_OK;
    if (type == ST_COLUMN_INTEGER && json_is_integer(value)) {
        ST_FIELD(int64_t, row, column) = json_integer_value(value);
    } else if (type == ST_COLUMN_NUMBER &&
               st_json_read_number(value, &ST_FIELD(double, row, column))) {
        return ST_OK;
    } else if (type == ST_COLUMN_FLAG && json_is_boolean(value)) {
        ST_FIELD(bool, row, column) = json_is_true(value);
    } else if ((type == ST_COLUMN_TEXT || type == ST_COLUMN_STATUS) && json_is_string(value)) {
        return st_row_set_text(column, row, json_string_value(value), pool, error);
    } else if (type == ST_COLUMN_OBJECT && json_is_object(value)) {
        st_pool scratch = {0};
        const char *text = st_json_print(&scratch, value, 0);
        st_status status =
            text ? st_row_set_text(column, row, text, pool, error) : ST_OUT_OF_MEMORY(error);
        st_pool_release(&scratch);
        return status;
    } else {
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" is missing or of the wrong type", column->name);
    }
    return ST_OK;
}

st_status st_row_from_json(const st_table *table, const json_t *object, void *row, st_pool *pool,
                           st_error *error) {
    st_row_clear(table, row);
    for (int i = 0; i < table->column_count; i++) {
        const st_column *column = &table->columns[i];
        const json_t *value = json_object_get(object, column->name);
        if (value || column->required)
            ST_TRY(field_from_json(column, value, row, pool, error));
    }
    return ST_OK;
}

static bool is_below(const st_column *column, const void *row, const void *other) {
    if (column->type == ST_COLUMN_NUMBER)
        return ST_FIELD(const double, row, column) < ST_FIELD(const double, other, column);
    if (column->type == ST_COLUMN_INTEGER)
        return ST_FIELD(const int64_t, row, column) < ST_FIELD(const int64_t, other, column);
    return column->type == ST_COLUMN_FLAG &&
           ST_FIELD(const bool, row, column) < ST_FIELD(const bool, other, column);
}

bool st_trial_row_take(st_trial_row *row, st_column_source source, const json_t *reply,
                       st_pool *pool) {
    st_error error;
    for (const st_column *each = trial_columns; each < trial_columns + ST_COUNT(trial_columns);
         each++) {
        const json_t *value = each->source == source ? json_object_get(reply, each->name) : NULL;
        if (!value)
            continue;
        st_trial_row taken = *row;
        if (field_from_json(each, value, &taken, pool, &error) == ST_NO_MEMORY)
            return false;
        if (source != ST_FROM_TRIAL || !is_below(each, &taken, row))
            *row = taken;
    }
    return true;
}

void st_sample_row_take(st_sample_row *row, const json_t *reply) {
    for (const st_column *each = sample_columns; each < sample_columns + ST_COUNT(sample_columns);
         each++) {
        const json_t *value = json_object_get(reply, each->name);
        if (each->source == ST_FROM_TRIAL && each->type == ST_COLUMN_NUMBER)
            ST_FIELD(double, row, each) = st_json_number_at(reply, each->name);
        else if (each->source == ST_FROM_TRIAL)
            ST_FIELD(int64_t, row, each) = json_is_integer(value) ? json_integer_value(value) : -1;
    }
}

json_t *st_trial_to_json(const st_trial_row *row) {
    json_t *trial = st_row_to_json(&st_trial_table, row);
    json_t *candidate = json_incref(json_object_get(trial, "candidate")), *value;
    const char *knob;
    json_object_foreach (candidate, knob, value)
        if (!json_object_get(trial, knob))
            trial = st_json_put(trial, knob, json_incref(value));
    json_decref(candidate);
    return trial;
}
