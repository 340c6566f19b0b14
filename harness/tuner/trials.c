/* Trials lie in the pool, so that pointers to them stay good as more are made. */
#include "harness/tuner/trials.h"

#include "core/text/json_io.h"

#include <stdlib.h>
#include <string.h>

static void rank_budgets(st_tuner *tuner, int32_t first) {
    st_contest *contests = tuner->contests.items, *end = contests + tuner->contests.count;
    for (st_contest *own = contests + first; own < end; own++) {
        for (const st_contest *other = contests + first; other < end; other++) {
            if (other->budget_bytes >= own->budget_bytes)
                continue;
            own->level++;
            if (own->smaller < 0 || other->budget_bytes > contests[own->smaller].budget_bytes)
                own->smaller = (int32_t)(other - contests);
        }
        if (own->smaller >= 0)
            contests[own->smaller].larger = (int32_t)(own - contests);
        tuner->levels = own->level >= tuner->levels ? own->level + 1 : tuner->levels;
    }
}

st_status st_list_contests(st_tuner *tuner, st_error *error) {
    for (int w = 0; w < tuner->options.workloads->list.count; w++) {
        const int64_t *budgets = tuner->survey.workloads[w].budget_bytes;
        int32_t first = tuner->contests.count;
        for (int b = 0, same = 0; b < st_asked(tuner, w)->settings->budgets.count; b++, same = 0) {
            while (budgets[same] != budgets[b])
                same++;
            st_contest contest = {w, budgets[b], .smaller = -1, .larger = -1};
            if (same == b && !ST_PUSH(&tuner->pool, &tuner->contests, contest))
                return ST_OUT_OF_MEMORY(error);
        }
        rank_budgets(tuner, first);
    }
    return ST_OK;
}

st_trial *st_trial_find(const st_tuner *tuner, const st_trial_key *key) {
    return st_map_find(&tuner->by_key, key, sizeof *key);
}

/* The lowest. So a trial that an earlier attempt proposed, but never recorded, mostly gets the same
 * id again. The recalled trials come first, in order of id. */
static int64_t take_free_id(st_tuner *tuner) {
    for (st_trial **trials = tuner->trials.items;
         tuner->passed_ids < tuner->trials.count &&
         trials[tuner->passed_ids]->row.id <= tuner->next_id;
         tuner->passed_ids++)
        tuner->next_id += trials[tuner->passed_ids]->row.id == tuner->next_id;
    return tuner->next_id++;
}

/* NULL when memory runs out. */
static st_trial *add_blank(st_tuner *tuner, const st_trial_key *key, st_trials *list) {
    st_trial *made = ST_NEW(&tuner->pool, st_trial, 1);
    if (!made || !ST_PUSH(&tuner->pool, list, made))
        return NULL;
    *made = (st_trial){*key, .row = st_trial_row_blank(), .number_in_race = -1};
    made->row.workload = st_surveyed(tuner, key->setup)->name;
    made->row.setup = key->setup;
    made->row.budget_bytes = tuner->contests.items[key->contest].budget_bytes;
    made->row.batch = tuner->survey.setups[key->setup].batch;
    made->row.ranks = st_step_ranks(tuner);
    return made;
}

st_status st_trial_create(st_tuner *tuner, const st_trial_key *key, int64_t id, st_trial **trial,
                          st_error *error) {
    id = id < 0 ? take_free_id(tuner) : id;
    if (id >= ST_MAX_TRIALS)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "the search has come to %d trials; list fewer values with --set",
                       ST_MAX_TRIALS);
    st_trial *made = add_blank(tuner, key, &tuner->trials);
    if (!made)
        return ST_OUT_OF_MEMORY(error);
    made->row.id = id;
    if (!st_trial_find(tuner, key) &&
        !st_map_store(&tuner->pool, &tuner->by_key, &made->key, sizeof *key, made))
        return ST_OUT_OF_MEMORY(error);
    *trial = made;
    return ST_OK;
}

st_status st_propose(st_tuner *tuner, const st_trial_key *key, st_error *error) {
    st_trial *trial = st_trial_find(tuner, key);
    if (!trial)
        ST_TRY(st_trial_create(tuner, key, -1, &trial, error));
    if (trial->progress != ST_KNOWN)
        return ST_OK;
    trial->progress = ST_PROPOSED;
    return ST_PUSH(&tuner->pool, &tuner->contests.items[key->contest].trials, trial) &&
                   ST_PUSH(&tuner->pool, &tuner->wave, trial)
               ? ST_OK
               : ST_OUT_OF_MEMORY(error);
}

bool st_is_proposed(const st_tuner *tuner, const st_trial_key *key) {
    const st_trial *trial = st_trial_find(tuner, key);
    return trial && trial->progress != ST_KNOWN;
}

st_status st_propose_unlisted(st_tuner *tuner, const st_trial_key *key, int64_t budget_bytes,
                              st_trial **trial, st_error *error) {
    st_trial *made = add_blank(tuner, key, &tuner->unlisted);
    if (!made || !ST_PUSH(&tuner->pool, &tuner->wave, made))
        return ST_OUT_OF_MEMORY(error);
    made->progress = ST_PROPOSED;
    made->is_unlisted = true;
    made->row.budget_bytes = budget_bytes;
    *trial = made;
    return ST_OK;
}

bool st_suits_solver(const st_tuner *tuner, const st_trial_key *key) {
    const st_space *usual = &st_surveyed(tuner, key->setup)->capabilities->with_solver;
    const double *values = key->candidate.values;
    for (st_knob knob = 0;
         values[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_SOLVER && knob < ST_KNOB_COUNT; knob++)
        if (usual->counts[knob] > 0 && !st_is_listed(tuner, key->setup, knob) &&
            !st_space_lists(usual, knob, values[knob]))
            return false;
    return true;
}

st_status st_keep_plan(st_trial *trial, const json_t *file, st_error *error) {
    st_pool scratch = {0};
    const char *text = st_json_print(&scratch, file, JSON_COMPACT);
    free(trial->plan);
    trial->plan = text ? strdup(text) : NULL;
    trial->plan_recorded = false;
    st_pool_release(&scratch);
    return trial->plan ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_status st_rule_out(st_tuner *tuner, st_trial *trial, st_row_status status, st_error *error,
                      const char *format, ...) {
    st_error why;
    va_list arguments;
    va_start(arguments, format);
    st_error_set_list(&why, ST_OK, format, arguments);
    va_end(arguments);
    trial->row.status = status;
    trial->row.message = st_pool_format(&tuner->pool, "%s", why.message);
    return trial->row.message ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_row_status st_status_after(st_status failure) {
    if (failure == ST_NO_MEMORY || failure == ST_NO_DEVICE_MEMORY)
        return ST_STATUS_OUT_OF_MEMORY;
    return failure == ST_RULED_OUT   ? ST_STATUS_SKIPPED
           : failure == ST_TIMED_OUT ? ST_STATUS_TIMEOUT
                                     : ST_STATUS_CRASHED;
}
