/* Prints the ranking, within 80 columns. */
#include "harness/cli/ranking.h"

#include "core/text/utf8.h"
#include "harness/cli/curve.h"
#include "harness/cli/output.h"
#include "harness/cli/selection.h"
#include "harness/cli/usage.h"
#include "results/analysis/curve.h"
#include "results/analysis/overview.h"
#include "strategies/knobs.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_END = 20 }; /* columns */
enum { SHOWN_LEADERS = 8, SHOWN_FAILURES = 5 };

#define FIGURES "%9s%6s%8s%9s%10s%9s%9s\n"

/* The trials of one workload and budget, ranked. */
typedef struct {
    const st_results *results;
    const char *path;
    const st_trial_row *trials;
    int32_t count;
    const st_options *options;
    st_pool *pool;
} group;

st_trial_label st_trial_name(const st_trial_row *trial) {
    st_trial_label name;
    json_t *knobs = json_loads(trial->candidate, 0, NULL);
    st_candidate candidate;
    st_error error;
    if (st_candidate_from_json(knobs, &candidate, &error) == ST_OK)
        st_candidate_format(&candidate, name.text, sizeof name.text);
    else /* a later release's knob or value */
        snprintf(name.text, sizeof name.text, "%s", trial->candidate);
    json_decref(knobs);
    st_text_tame(name.text);
    return name;
}

st_label st_format_ms(double ms) {
    st_label label = {"-"};
    if (isfinite(ms) && fabs(ms) >= 1e7) /* wider than a column */
        snprintf(label.text, sizeof label.text, "%.1e", ms);
    else if (isfinite(ms))
        snprintf(label.text, sizeof label.text, "%.*f", ms < 1 ? 3 : (ms < 10) + (ms < 100), ms);
    return label;
}

static st_label format_peak(int64_t bytes) {
    return bytes < 0 ? (st_label){"-"} : st_format_bytes(bytes);
}

/* How far the 95% interval reaches from the median, on its longer side. */
static st_label format_spread(const st_trial_row *trial) {
    st_label label = {"-"};
    double reach = fmax(trial->step_ms_high - trial->step_ms, trial->step_ms - trial->step_ms_low);
    if (reach > 0 && trial->step_ms > 0)
        snprintf(label.text, sizeof label.text, "%.0f%%",
                 fmin(ceil(100 * reach / trial->step_ms), 999));
    return label;
}

/* Takes text in the pool, which is NULL if memory ran out. The lines of a message are joined. */
static st_status print_paragraph(char *text, int column, st_error *error) {
    if (!text)
        return ST_OUT_OF_MEMORY(error);
    for (char *at = text; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f)
            *at = ' ';
    st_print_wrapped(text, column);
    return ST_OK;
}

static st_status print_trial(st_pool *pool, const st_trial_row *trial, bool with_batch,
                             st_error *error) {
    st_trial_label name = st_trial_name(trial);
    size_t length = strlen(name.text);
    if (with_batch)
        snprintf(name.text + length, sizeof name.text - length, " batch=%" PRId64, trial->batch);
    int column = printf("%3" PRId64 " ", trial->id);
    if (column + (int)strlen(name.text) <= NAME_END) {
        printf("%-*s", NAME_END - column, name.text);
    } else {
        ST_TRY(print_paragraph(name.text, column, error));
        printf("%*s", NAME_END, "");
    }
    if (trial->status != ST_STATUS_OK) {
        printf("  ");
        return print_paragraph(st_pool_format(pool, "%s%s%s", st_row_status_names[trial->status],
                                              *trial->message ? ": " : "", trial->message),
                               NAME_END + 2, error);
    }
    printf(FIGURES, st_format_ms(trial->step_ms).text, format_spread(trial).text,
           st_format_ms(trial->forward_ms).text, st_format_ms(trial->backward_ms).text,
           st_format_ms(trial->optimizer_ms).text, format_peak(trial->planned_peak_bytes).text,
           format_peak(trial->measured_peak_bytes).text);
    const char *note = "";
    if (trial->sparsity > 0)
        note = st_pool_format(pool, "sparsity %.0f%%; ", 100 * trial->sparsity);
    if (note && !isnan(trial->validation_loss))
        note = st_pool_format(pool, "%svalidation loss %.4g (%+.1f%%); ", note,
                              trial->validation_loss, 100 * trial->loss_increase);
    if (note && trial->ranks > 1)
        note = st_pool_format(pool, "%s%s ms of it waiting on communication; ", note,
                              st_format_ms(trial->communication_ms).text);
    char *text = note ? st_pool_format(pool, "%s%s%s%s", note,
                                       trial->throttled ? "the device was throttled; " : "",
                                       trial->message, *trial->message ? "; " : "")
                      : NULL;
    if (text && !*text)
        return ST_OK;
    if (text)
        text[strlen(text) - 2] = '\0';
    return print_paragraph(text, printf("%*s", NAME_END + 2, ""), error);
}

static st_status print_table(const group *ranked, st_error *error) {
    const st_trial_row *first = ranked->trials;
    st_stored_workload stored;
    ST_TRY(st_settings_find(ranked->pool, ranked->results, first, &stored, error));
    ST_TRY(print_paragraph(
        st_pool_format(ranked->pool, "%s, batch %" PRId64 ", budget %s%s%s", first->workload,
                       first->batch, format_peak(first->budget_bytes).text,
                       stored.runner ? ", runner " : "", stored.runner ? stored.runner : ""),
        0, error));
    printf("\n%*s%s\n", NAME_END + 5, "",
           "--------- milliseconds a step -------  -- peak memory -");
    printf("%-*s" FIGURES, NAME_END, " id candidate", "total", "+/-", "forward", "backward",
           "optimizer", "planned", "measured");
    int hidden[ST_STATUS_COUNT] = {0}, failures = 0;
    bool batches_differ = strcmp(ranked->results->run.objective, "throughput") == 0;
    bool narrows = st_selection_narrows(ranked->options);
    for (int32_t i = 0, kept = 0; i < ranked->count; i++) {
        const st_trial_row *trial = &ranked->trials[i];
        bool failed = st_is_failure(trial->status);
        bool leads = trial->status == ST_STATUS_OK && (i < SHOWN_LEADERS || trial->pareto);
        bool shown = narrows ? st_selection_keeps(ranked->options, trial, kept)
                             : ranked->options->all || ranked->count <= 2 * SHOWN_LEADERS ||
                                   leads || (failed && failures++ < SHOWN_FAILURES);
        if (!shown) {
            hidden[trial->status]++;
            continue;
        }
        kept++;
        st_set_colour(trial->best ? ST_GREEN : failed ? ST_RED : ST_PLAIN);
        st_status status = print_trial(ranked->pool, trial, batches_differ, error);
        st_set_colour(ST_PLAIN);
        ST_TRY(status);
    }
    const char *rest = "";
    for (int status = 0; rest && status < ST_STATUS_COUNT; status++)
        if (hidden[status])
            rest = st_pool_format(ranked->pool, "%s%s%d %s", rest, *rest ? ", " : "",
                                  hidden[status], st_row_status_names[status]);
    if (!rest || *rest)
        ST_TRY(print_paragraph(
            rest ? st_pool_format(ranked->pool, "Not shown: %s. --all lists them.", rest) : NULL, 0,
            error));
    printf("\n");
    return ST_OK;
}

/* A command to paste. It is broken between its parts, never inside one. */
static void print_command(const char *const *parts, int count) {
    int column = printf(" ");
    for (int i = 0; i < count; i++) {
        if (i > 0 && column + (int)(strlen(parts[i]) + strlen("  \\")) > ST_LINE_COLUMNS)
            column = printf(" \\\n     ") - (int)strlen(" \\\n");
        column += printf(" %s", parts[i]);
    }
    printf("\n");
}

static st_status print_usage(const group *ranked, st_error *error) {
    st_usage usage;
    ST_TRY(st_usage_describe(ranked->pool, ranked->results, ranked->path, ranked->trials,
                             ranked->count != ranked->results->trials.count, &usage, error));
    printf("To use it:\n");
    print_command(usage.export, ST_COUNT(usage.export));
    if (usage.script)
        printf("and in your script:\n  %s\n", usage.script);
    if (usage.run_count > 0)
        print_command(usage.run, usage.run_count);
    return ST_OK;
}

static st_status print_miss(const group *ranked, st_error *error) {
    st_curve_point point;
    st_curve_point_of(ranked->trials, ranked->count, ranked->results, &point);
    if (!point.bounded || point.bounded->lower_bound_bytes == 0 || !point.smallest ||
        point.smallest->planned_peak_bytes <= point.first->budget_bytes)
        return ST_OK;
    const char *verdict = point.outcome == ST_OUTCOME_IMPOSSIBLE
                              ? "No plan can exist with the knobs searched"
                              : "No plan found, but one may exist";
    return print_paragraph(
        st_pool_format(ranked->pool,
                       "%s: the least lower bound is %s, with %s. The smallest plan needs %s.",
                       verdict, st_format_bytes(point.bounded->lower_bound_bytes).text,
                       st_trial_name(point.bounded).text,
                       st_format_bytes_up(point.smallest->planned_peak_bytes).text),
        0, error);
}

/* NULL when memory runs out. */
static char *describe_cost(const group *ranked) {
    const st_trial_row *best = ranked->trials;
    st_pool *pool = ranked->pool;
    char *text =
        st_pool_format(pool, "It takes %s ms a step in %s", st_format_ms(best->step_ms).text,
                       format_peak(best->planned_peak_bytes).text);
    if (text && isfinite(best->tflops_per_second))
        text = st_pool_format(pool, "%s, at %s%s", text,
                              st_format_tflops_per_second(best->tflops_per_second).text,
                              best->ranks > 1 ? " a rank" : "");
    if (text && isfinite(best->share_of_peak))
        text =
            st_pool_format(pool, "%s (%.1f%% of the card's peak)", text, 100 * best->share_of_peak);
    if (text && strcmp(ranked->results->run.objective, "throughput") == 0)
        text = st_pool_format(pool, "%s. At batch %" PRId64 " that is %.4g samples a second", text,
                              best->batch, best->samples_per_second);
    return text ? st_pool_format(pool, "%s.", text) : NULL;
}

static st_status print_answer(const group *ranked, st_error *error) {
    const st_trial_row *best = ranked->trials;
    const char *so_far = ranked->results->complete ? "" : " so far";
    if (!best->best) {
        printf(best->status == ST_STATUS_OK ? "No plan that may win was measured%s.\n"
                                            : "No plan that fits was measured%s.\n",
               so_far);
        return print_miss(ranked, error);
    }
    const char *objective = ranked->results->run.objective;
    const char *virtue = strcmp(objective, "memory") == 0 ? "smallest" : "fastest";
    char *text = st_pool_format(ranked->pool, "The %s plan that fits%s is %s (trial %" PRId64 ").",
                                virtue, so_far, st_trial_name(best).text, best->id);
    ST_TRY(print_paragraph(text, 0, error));
    text = describe_cost(ranked);
    int ties = 0;
    for (int32_t i = 1; text && i < ranked->count; i++)
        if (ranked->trials[i].tied && ties++ < SHOWN_LEADERS)
            text = st_pool_format(ranked->pool, "%s%s %" PRId64, text,
                                  ties == 1 ? " As fast, within noise: trial" : ",",
                                  ranked->trials[i].id);
    if (text && ties > 0)
        text = st_pool_format(ranked->pool, "%s%s.", text, ties > SHOWN_LEADERS ? " and more" : "");
    ST_TRY(print_paragraph(text, 0, error));
    printf("\n");
    return print_usage(ranked, error);
}

static st_status print_groups(st_pool *pool, const st_results *results, const char *path,
                              const st_options *options, st_error *error) {
    int32_t count = results->trials.count;
    st_trial_row *trials = st_pool_copy(pool, results->trials.items, count, sizeof *trials);
    if (!trials)
        return ST_OUT_OF_MEMORY(error);
    qsort(trials, (size_t)count, sizeof *trials, st_trial_row_compare);
    for (int32_t first = 0, end = 0, workload_first = 0; first < count; first = end) {
        while (end < count && st_trial_rows_compete(&trials[first], &trials[end]))
            end++;
        group ranked = {results, path, trials + first, end - first, options, pool};
        if (first > 0)
            printf("\n");
        ST_TRY(print_table(&ranked, error));
        ST_TRY(print_answer(&ranked, error));
        if (end < count && strcmp(trials[end].workload, trials[first].workload) == 0)
            continue;
        if (first > workload_first)
            st_print_curve(trials + workload_first, end - workload_first, results);
        workload_first = end;
    }
    return ST_OK;
}

st_status st_print_ranking(const st_results *results, const char *path, const st_options *options,
                           st_error *error) {
    if (options->json)
        return st_print_json(st_results_to_json(results), error);
    if (!results->complete)
        printf("This run is unfinished: it is still going on, or was stopped.\n\n");
    for (int32_t i = 0; i < results->ranks.count; i++)
        if (results->ranks.items[i].slow)
            st_warn(
                "rank %" PRId64
                " on %s ran %.0f%% slower than the median rank; its timings are adjusted for that",
                results->ranks.items[i].rank, results->ranks.items[i].host,
                100 * (results->ranks.items[i].slowdown - 1));
    if (results->trials.count == 0)
        printf("It has no trials.\n");
    st_pool pool = {0};
    st_status status = print_groups(&pool, results, path, options, error);
    st_pool_release(&pool);
    return status;
}
