/* Prints the ranking, within 80 columns. */
#include "harness/cli/print/ranking.h"

#include "core/text/json.h"
#include "core/text/utf8.h"
#include "harness/cli/print/answer.h"
#include "harness/cli/print/by_rank.h"
#include "harness/cli/print/output.h"
#include "harness/cli/print/selection.h"
#include "results/analysis/by_rank.h"
#include "results/analysis/overview.h"
#include "strategies/knobs.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { NAME_END = 20 }; /* columns */
enum { SHOWN_LEADERS = 8, SHOWN_FAILURES = 5 };

#define FIGURES "%9s%6s%8s%9s%10s%9s%9s\n"

/* The trials of one workload and budget, ranked. */
typedef struct {
    const st_results *results;
    const char *runner; /* NULL for our own */
    const st_trial_row *trials;
    int32_t count;
    const st_settings *settings;
    st_pool *pool;
} contest;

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

static st_status print_table(const contest *ranked, st_error *error) {
    const st_trial_row *first = ranked->trials;
    ST_TRY(print_paragraph(
        st_pool_format(ranked->pool, "%s, batch %" PRId64 ", budget %s%s%s", first->workload,
                       first->batch, format_peak(first->budget_bytes).text,
                       ranked->runner ? ", runner " : "", ranked->runner ? ranked->runner : ""),
        0, error));
    printf("\n%*s%s\n", NAME_END + 5, "",
           "--------- milliseconds a step -------  -- peak memory -");
    printf("%-*s" FIGURES, NAME_END, " id candidate", "total", "+/-", "forward", "backward",
           "optimizer", "planned", "measured");
    int hidden[ST_STATUS_COUNT] = {0}, failures = 0;
    bool batches_differ = strcmp(ranked->results->run.objective, "throughput") == 0;
    bool narrows = st_selection_narrows(ranked->settings);
    for (int32_t i = 0, kept = 0; i < ranked->count; i++) {
        const st_trial_row *trial = &ranked->trials[i];
        bool failed = st_is_failure(trial->status);
        bool leads = trial->status == ST_STATUS_OK && (i < SHOWN_LEADERS || trial->pareto);
        bool shown = narrows ? st_selection_keeps(ranked->settings, trial, kept)
                             : ranked->settings->all || ranked->count <= 2 * SHOWN_LEADERS ||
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

static st_status print_winner_by_rank(const st_results *results, const st_trial_row *best,
                                      st_error *error) {
    json_t *ranks = st_trial_by_rank_to_json(results, best);
    if (!ranks)
        return ST_OUT_OF_MEMORY(error);
    if (json_array_size(ranks) > 0) {
        printf("Trial %" PRId64 " on each rank, in raw milliseconds, not adjusted for drift:\n",
               best->id);
        st_print_by_rank(ranks);
        putchar('\n');
    }
    json_decref(ranks);
    return ST_OK;
}

static st_status print_contest(st_pool *pool, const st_results *results,
                               const st_settings *settings, const st_run_answer *run,
                               const st_answer_of_budget *answer, st_error *error) {
    const st_curve_point *point = &answer->point;
    contest ranked = {results, run->runner, point->trials, point->count, settings, pool};
    ST_TRY(point->count > 0 ? print_table(&ranked, error)
                            : print_paragraph(st_pool_format(pool, "%s, budget %s", point->workload,
                                                             format_peak(point->budget_bytes).text),
                                              0, error));
    if (point->best)
        ST_TRY(print_winner_by_rank(results, point->best, error));
    st_print_sentences(answer);
    return ST_OK;
}

/* Each workload ends with what to do next, and so does the whole. */
static st_status print_run(st_pool *pool, const st_results *results, const char *path,
                           const st_settings *settings, st_error *error) {
    st_run_answer run;
    ST_TRY(st_answer_run(pool, results, path, &run, error));
    for (int32_t i = 0; i < run.warnings.count; i++)
        st_warn("%s", run.warnings.items[i]);
    const st_answer_of_budget *answers = run.answers.items;
    int32_t count = run.answers.count;
    if (count == 0)
        printf("This run has no trials.\n");
    for (int32_t first = 0, end = 0; first < count; first = end) {
        for (;
             end < count && strcmp(answers[end].point.workload, answers[first].point.workload) == 0;
             end++) {
            if (end > 0)
                putchar('\n');
            ST_TRY(print_contest(pool, results, settings, &run, &answers[end], error));
        }
        if (end - first > 1)
            st_print_curve(answers + first, end - first);
        for (int32_t i = first; i < end; i++)
            ST_TRY(st_print_next_steps(pool, &answers[i].next, error));
    }
    return st_print_next_steps(pool, &run.next, error);
}

json_t *st_ranking_to_json(const st_results *results, const char *path) {
    st_pool pool = {0};
    st_run_answer run;
    json_t *answers = st_answer_run(&pool, results, path, &run, &(st_error){0}) == ST_OK
                          ? st_answers_to_json(&run)
                          : NULL;
    st_pool_release(&pool);
    return st_json_put(st_results_to_json(results), "answers", answers);
}

st_status st_print_ranking(const st_results *results, const char *path, const st_settings *settings,
                           st_error *error) {
    if (settings->json)
        return st_print_json(st_ranking_to_json(results, path), error);
    st_pool pool = {0};
    st_status status = print_run(&pool, results, path, settings, error);
    st_pool_release(&pool);
    return status;
}
