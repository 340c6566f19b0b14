/* Resuming: each row of the earlier results is matched to its key, so that it keeps its id. */
#include "core/text/json_io.h"
#include "harness/tuner/trials.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A row without a `setup` has its place in the whole search for an id: by contest, setup and
 * candidate. That tells apart sizes of one batch. Ids beyond those go by the batch alone. */
static int infer_setup(const st_tuner *tuner, const st_trial_row *row, int32_t contest) {
    double place = (double)row->id, candidates = 1;
    const st_workload_entry *asked = NULL;
    for (int32_t c = 0; c <= contest; c++) {
        int workload = tuner->contests.items[c].workload;
        asked = st_asked(tuner, workload);
        if (c == 0 || workload != tuner->contests.items[c - 1].workload)
            candidates = (double)st_space_size(&tuner->survey.workloads[workload].space);
        place -= c < contest ? candidates * asked->setup_count : 0;
    }
    int found = -1;
    for (int i = 0; asked && i < asked->setup_count; i++)
        if (tuner->survey.setups[asked->first_setup + i].batch == row->batch &&
            (found < 0 || floor(place / candidates) == i))
            found = asked->first_setup + i;
    return found;
}

static bool is_in_contest(const st_tuner *tuner, const st_trial_row *row, int32_t number) {
    const st_contest *contest = &tuner->contests.items[number];
    return contest->budget_bytes == row->budget_bytes &&
           strcmp(tuner->survey.workloads[contest->workload].name, row->workload) == 0;
}

/* `key` comes as the last row left it, since rows mostly come contest by contest. */
static bool find_key(const st_tuner *tuner, const st_trial_row *row, st_trial_key *key) {
    int32_t count = tuner->contests.count;
    for (int32_t i = 0; i < count && !is_in_contest(tuner, row, key->contest); i++)
        key->contest = (key->contest + 1) % count;
    int64_t setup = row->setup >= 0 ? row->setup : infer_setup(tuner, row, key->contest);
    key->setup = (int32_t)setup;
    json_t *knobs = json_loads(row->candidate, 0, NULL);
    bool known = st_candidate_from_json(knobs, &key->candidate, &(st_error){0}) == ST_OK;
    json_decref(knobs);
    return known && is_in_contest(tuner, row, key->contest) && row->id >= 0 && setup >= 0 &&
           setup < tuner->options.workloads->setups.count;
}

static st_status recall_run(st_tuner *tuner, st_trial *trial, const st_trial_row *row,
                            const char *plan, st_error *error) {
    trial->row = *row;
    trial->row.setup = trial->key.setup;
    trial->row.finalist = trial->row.tied = false;
    trial->ran = trial->recorded = trial->plan_recorded = true;
    tuner->has_result |= row->status == ST_STATUS_OK;
    json_t *file;
    if (!st_json_parse(plan, &file))
        return ST_OUT_OF_MEMORY(error);
    json_decref(file);
    if (plan && !file)
        return ST_FAIL(error, ST_BAD_INPUT, "cannot resume: the plan of trial %lld is damaged",
                       (long long)row->id);
    if (!st_row_own_texts(&st_trial_table, &trial->row, &tuner->pool) ||
        (plan && !(trial->plan = strdup(plan))))
        return ST_OUT_OF_MEMORY(error);
    return st_propose(tuner, &trial->key, error);
}

/* A step has a sample for each rank of the group, one after the other. */
static bool recall_sample(st_tuner *tuner, st_trial *trial, const st_sample_row *sample) {
    st_step_time step = {{sample->forward_ms, sample->backward_ms, sample->optimizer_ms},
                         sample->swap_wait_ms,
                         sample->communication_ms,
                         isnan(sample->clock_mhz) ? 0 : sample->clock_mhz,
                         sample->throttled};
    trial->visits = sample->visit >= trial->visits ? (int32_t)sample->visit + 1 : trial->visits;
    if (!trial->ran)
        return true;
    if (sample->rank % tuner->options.group_size == 0 || trial->steps.count == 0)
        return ST_PUSH(&tuner->pool, &trial->steps, step);
    st_step_time *last = &trial->steps.items[trial->steps.count - 1];
    if (st_step_ms(&step) > st_step_ms(last))
        *last = step;
    return true;
}

static bool is_inherited(const st_trial_row *row) {
    return row->status == ST_STATUS_OK && row->rank < 0 && row->duplicate_of >= 0;
}

/* The trials are made in the order of the rows. */
st_status st_recall(st_tuner *tuner, const st_results *earlier, st_error *error) {
    st_trial_key key = {0};
    for (const st_trial_row *row = earlier->trials.items;
         row < earlier->trials.items + earlier->trials.count; row++) {
        st_trial *trial;
        if (!find_key(tuner, row, &key))
            return ST_FAIL(error, ST_BAD_INPUT, "cannot resume: trial %lld is not in this search",
                           (long long)row->id);
        if (is_inherited(row))
            key.candidate = ST_NO_CANDIDATE;
        ST_TRY(st_trial_create(tuner, &key, row->id, &trial, error));
        if (is_inherited(row))
            tuner->contests.items[key.contest].inherited = trial;
        else if (row->rank >= 0)
            ST_TRY(recall_run(tuner, trial, row, st_results_find_plan(earlier, row->id), error));
        else if (strcmp(row->message, ST_TIME_LIMIT_MESSAGE) == 0 &&
                 !((trial->left_over = st_pool_copy(&tuner->pool, row, 1, sizeof *row)) &&
                   st_row_own_texts(&st_trial_table, trial->left_over, &tuner->pool)))
            return ST_OUT_OF_MEMORY(error);
    }
    for (int32_t i = 0; i < earlier->samples.count; i++) {
        const st_sample_row *sample = &earlier->samples.items[i];
        const st_trial_row *row = st_results_find_trial(earlier, sample->trial);
        if (row && !recall_sample(tuner, tuner->trials.items[row - earlier->trials.items], sample))
            return ST_OUT_OF_MEMORY(error);
    }
    for (int w = 0; w < tuner->options.workloads->list.count; w++)
        tuner->setups[st_asked(tuner, w)->first_setup].probed =
            st_results_find_flow(earlier, tuner->survey.workloads[w].name) != NULL;
    return ST_OK;
}
