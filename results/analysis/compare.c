/* Matches the trials of two runs, and has their raw samples judged. */
#include "results/analysis/compare.h"

#include "core/base/map.h"
#include "core/text/json_io.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct entry {
    const st_trial_row *row;
    const char *name;
    struct entry *source;  /* whose program it has: itself, unless it is a duplicate */
    struct entry *partner; /* in the other run */
    ST_LIST(st_visit_summary) visits;
    bool listed;
} entry;

typedef struct {
    const st_results *results;
    json_t *settings;
    entry *entries; /* one for each trial */
    int32_t count;
    st_map by_id;
} indexed_run;

static entry *find_entry(const indexed_run *run, int64_t id) {
    return st_map_find(&run->by_id, &id, sizeof id);
}

static int order(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static int compare_samples(const void *left, const void *right) {
    const st_sample_row *a = left, *b = right;
    return a->trial != b->trial   ? order(a->trial, b->trial)
           : a->visit != b->visit ? order(a->visit, b->visit)
                                  : order(a->step, b->step);
}

/* Takes the samples of one visit from `*next` on. Its steps' times go into `ms`, and are counted.
 */
static int32_t take_visit(const st_sample_row **next, const st_sample_row *end, double *ms,
                          st_load *load) {
    const st_sample_row *first = *next, *each = first, *last = NULL;
    int32_t steps = 0;
    *load = (st_load){NAN, NAN, NAN};
    for (; each < end && each->trial == first->trial && each->visit == first->visit; each++) {
        double time = each->forward_ms + each->backward_ms + each->optimizer_ms;
        if (!isfinite(time) || time <= 0)
            continue;
        if (!last || last->step != each->step)
            ms[steps++] = 0;
        /* A group waits for its slowest rank. */
        ms[steps - 1] = fmax(ms[steps - 1], time);
        *load = (st_load){fmax(load->waiting_share, each->waiting_share),
                          fmax(load->neighbour_share, each->neighbour_share),
                          fmax(load->stolen_share, each->stolen_share)};
        last = each;
    }
    *next = each;
    return steps;
}

/* A neighbour that starts during a short visit shows only in the measurement of the next. The
 * samples are in the order of time. */
static void backdate_neighbours(st_sample_row *samples, int32_t count) {
    double later = NAN;
    for (int32_t i = count - 1; i >= 0;) {
        st_sample_row visit = samples[i];
        for (; i >= 0 && samples[i].trial == visit.trial && samples[i].visit == visit.visit; i--)
            if (later > samples[i].neighbour_share)
                samples[i].neighbour_share = later;
        later = visit.neighbour_share;
    }
}

/* Raw times, since a race's adjustment for drift could take a real slowdown for drift. */
static bool gather_visits(st_pool *pool, indexed_run *run) {
    int32_t count = run->results->samples.count;
    if (count == 0)
        return true;
    st_sample_row *samples =
        st_pool_copy(pool, run->results->samples.items, count, sizeof *samples);
    double *ms = ST_NEW(pool, double, count), *scratch = ST_NEW(pool, double, count);
    if (!samples || !ms || !scratch)
        return false;
    backdate_neighbours(samples, count);
    qsort(samples, (size_t)count, sizeof *samples, compare_samples);
    for (const st_sample_row *next = samples, *end = samples + count; next < end;) {
        entry *owner = find_entry(run, next->trial);
        st_load load;
        int32_t steps = take_visit(&next, end, ms, &load);
        if (!owner || steps == 0)
            continue;
        st_visit_summary visit = st_summarize_visit(ms, steps, scratch);
        visit.load = load;
        if (!ST_PUSH(pool, &owner->visits, visit))
            return false;
    }
    return true;
}

static bool index_run(st_pool *pool, st_candidate_namer *namer, indexed_run *run) {
    run->count = run->results->trials.count;
    if (!(run->entries = ST_NEW(pool, entry, run->count)))
        return false;
    for (int32_t i = 0; i < run->count; i++) {
        const st_trial_row *row = &run->results->trials.items[i];
        entry *each = &run->entries[i];
        *each = (entry){.row = row, .name = namer(pool, row->candidate), .source = each};
        if (!each->name || !st_map_store(pool, &run->by_id, &row->id, sizeof row->id, each))
            return false;
    }
    for (entry *each = run->entries; each < run->entries + run->count; each++) {
        entry *original = find_entry(run, each->row->duplicate_of);
        each->source = original ? original : each;
    }
    return gather_visits(pool, run);
}

static bool is_timed(const entry *each) {
    return each->source->row->status == ST_STATUS_OK && each->source->visits.count > 0;
}

static bool has_failed(const entry *each) {
    return st_is_failure(each->source->row->status);
}

static const json_t *find_workload(const indexed_run *run, const char *name) {
    const json_t *workloads = json_object_get(run->settings, "workloads");
    for (size_t i = 0; i < json_array_size(workloads); i++) {
        const char *own = json_string_value(json_object_get(json_array_get(workloads, i), "name"));
        if (own && strcmp(own, name) == 0)
            return json_array_get(workloads, i);
    }
    return NULL;
}

/* Ways to tell that two trials had the same budget, in the order in which they are tried. */
typedef enum { AS_GIVEN, IN_BYTES, SAME_PEAK, ONLY_BUDGET, WAY_COUNT } way;

/* "" where this way does not apply, and NULL when memory runs out. */
static const char *budget_key(st_pool *pool, const indexed_run *run, const entry *each, way how) {
    if (how == IN_BYTES)
        return st_pool_format(pool, "%" PRId64, each->row->budget_bytes);
    if (how == SAME_PEAK)
        return is_timed(each) ? st_pool_format(pool, "%" PRId64, each->row->planned_peak_bytes)
                              : "";
    const json_t *workload = find_workload(run, each->row->workload);
    const json_t *bytes = json_object_get(workload, "budget_bytes");
    if (how == ONLY_BUDGET)
        return json_array_size(bytes) <= 1 ? "only" : "";
    for (size_t i = 0; i < json_array_size(bytes); i++) {
        const char *given =
            json_string_value(json_array_get(json_object_get(workload, "budgets"), i));
        if (given && json_integer_value(json_array_get(bytes, i)) == each->row->budget_bytes)
            return given;
    }
    return "";
}

/* A trial without a partner stays open to the later ways, and so does one whose partner never ran.
 */
static bool is_settled(const entry *each) {
    return each->partner && (is_timed(each->partner) || has_failed(each->partner));
}

static bool find_partners(st_pool *pool, indexed_run *runs, way how) {
    st_map open = {0};
    for (int side = ST_AFTER; side >= ST_BEFORE; side--) {
        for (entry *each = runs[side].entries; each < runs[side].entries + runs[side].count;
             each++) {
            if (is_settled(each))
                continue;
            const st_trial_row *row = each->row;
            const char *budget = budget_key(pool, &runs[side], each, how);
            const char *key =
                budget ? st_pool_format(pool, "%s\n%" PRId64 " %" PRId64 " %s\n%s", row->workload,
                                        row->batch, row->ranks, budget, each->name)
                       : NULL;
            if (!key)
                return false;
            if (!*budget)
                continue;
            entry *found = st_map_get(&open, key);
            if (side == ST_BEFORE && found) {
                each->partner = found;
                found->partner = is_settled(found) ? found->partner : each;
            } else if (side == ST_AFTER && !(found && (is_timed(found) || has_failed(found))) &&
                       !st_map_put(pool, &open, key, each)) {
                return false;
            }
        }
    }
    return true;
}

static bool add_match(st_comparison *comparison, st_match_kind kind, entry *before, entry *after) {
    entry *sides[ST_SIDES] = {before, after}, *own = kind == ST_MATCH_ONLY_AFTER ? after : before;
    st_match match = {.kind = kind, .name = own->name};
    for (int side = 0; side < ST_SIDES; side++) {
        if (!sides[side])
            continue;
        entry *source = sides[side]->source;
        source->listed = true;
        match.trials[side] = sides[side]->row;
        match.sources[side] = source->row;
        match.timing.visit_counts[side] = source->visits.count;
        /* A copy, since whether a visit counts as disturbed depends on its partner. */
        if (kind == ST_MATCH_TIMED && !(match.timing.visits[side] = st_pool_copy(
                                            &comparison->pool, source->visits.items,
                                            source->visits.count, sizeof(st_visit_summary))))
            return false;
    }
    int32_t w = 0;
    while (w < comparison->workloads.count &&
           strcmp(comparison->workloads.items[w].name, own->row->workload) != 0)
        w++;
    if (w == comparison->workloads.count &&
        !ST_PUSH(&comparison->pool, &comparison->workloads,
                 (st_compared_workload){.name = own->row->workload}))
        return false;
    st_compared_workload *workload = &comparison->workloads.items[w];
    workload->timed += kind == ST_MATCH_TIMED;
    workload->broken += kind == ST_MATCH_BROKEN;
    workload->only[ST_BEFORE] += kind == ST_MATCH_ONLY_BEFORE;
    workload->only[ST_AFTER] += kind == ST_MATCH_ONLY_AFTER;
    return ST_PUSH(&comparison->pool, &workload->matches, match);
}

/* Duplicates and inherited rows repeat a pair of measurements, which must count only once. */
static bool list_matches(st_comparison *comparison, const indexed_run *runs) {
    st_pool *pool = &comparison->pool;
    st_map seen = {0};
    for (int32_t i = 0; i < runs[ST_BEFORE].count; i++) {
        entry *each = &runs[ST_BEFORE].entries[i];
        if (!is_timed(each) || !is_settled(each))
            continue;
        const char *key = st_pool_format(pool, "%" PRId64 " %" PRId64, each->source->row->id,
                                         each->partner->source->row->id);
        if (key && st_map_get(&seen, key))
            continue;
        if (!key || !st_map_put(pool, &seen, key, each) ||
            !add_match(comparison, is_timed(each->partner) ? ST_MATCH_TIMED : ST_MATCH_BROKEN, each,
                       each->partner))
            return false;
    }
    for (int side = 0; side < ST_SIDES; side++) {
        for (int32_t i = 0; i < runs[side].count; i++) {
            entry *each = &runs[side].entries[i];
            if (!is_timed(each) || each->source != each || each->listed)
                continue;
            if (!(side == ST_BEFORE
                      ? add_match(comparison, ST_MATCH_ONLY_BEFORE, each, each->partner)
                      : add_match(comparison, ST_MATCH_ONLY_AFTER, each->partner, each)))
                return false;
        }
    }
    return true;
}

static int compare_matches(const void *left, const void *right) {
    const st_match *a = left, *b = right;
    const st_change *x = &a->timing.change, *y = &b->timing.change;
    int side = a->kind == ST_MATCH_ONLY_AFTER ? ST_AFTER : ST_BEFORE;
    return a->kind != b->kind         ? order(a->kind, b->kind)
           : x->verdict != y->verdict ? order(y->verdict, x->verdict)
           : x->ratio != y->ratio     ? (x->ratio < y->ratio) - (x->ratio > y->ratio)
                                      : order(a->trials[side]->id, b->trials[side]->id);
}

static bool judge_workload(st_comparison *comparison, st_compared_workload *workload,
                           int32_t workloads, double threshold) {
    st_match *matches = workload->matches.items;
    qsort(matches, (size_t)workload->matches.count, sizeof *matches, compare_matches);
    if (workload->timed == 0)
        return true;
    st_match *timed = matches + workload->broken;
    st_timed_pair *pairs = ST_NEW(&comparison->pool, st_timed_pair, workload->timed);
    if (!pairs)
        return false;
    for (int32_t i = 0; i < workload->timed; i++)
        pairs[i] = timed[i].timing;
    st_mark_disturbed(pairs, workload->timed, comparison->disturbances);
    if (!st_judge_changes(pairs, workload->timed, workloads, threshold, &workload->whole))
        return false;
    for (int32_t i = 0; i < workload->timed; i++) {
        timed[i].timing = pairs[i];
        workload->faster += pairs[i].change.verdict == ST_CHANGE_FASTER;
        workload->slower += pairs[i].change.verdict == ST_CHANGE_SLOWER;
        workload->regressed += pairs[i].change.regressed;
    }
    qsort(timed, (size_t)workload->timed, sizeof *timed, compare_matches);
    return true;
}

static void conclude(st_comparison *comparison, const st_compared_workload *workload,
                     double threshold) {
    const st_change *whole = &workload->whole;
    bool disturbed = whole->disturbed && whole->verdict == ST_CHANGE_INCONCLUSIVE;
    comparison->regressed |= whole->regressed || workload->regressed > 0 || workload->broken > 0;
    comparison->inconclusive |= disturbed || whole->high > 1 + threshold;
    comparison->disturbed |= whole->disturbed;
}

static st_status explain_no_match(const st_comparison *comparison, st_error *error) {
    const char *names[ST_SIDES] = {NULL, NULL};
    for (int32_t w = 0; w < comparison->workloads.count; w++) {
        const st_compared_workload *workload = &comparison->workloads.items[w];
        if (workload->only[ST_BEFORE] && workload->only[ST_AFTER])
            return ST_FAIL(error, ST_BAD_INPUT,
                           "no candidate was timed in both with the same batch, ranks and budget");
        names[workload->only[ST_AFTER] ? ST_AFTER : ST_BEFORE] = workload->name;
    }
    if (!names[ST_BEFORE] || !names[ST_AFTER])
        return ST_FAIL(error, ST_BAD_INPUT, "the %s run has no timed trial",
                       names[ST_BEFORE] ? "new" : "old");
    return ST_FAIL(error, ST_BAD_INPUT, "they share no workload: one has %s, and the other %s",
                   names[ST_BEFORE], names[ST_AFTER]);
}

st_status st_compare(const st_results runs[ST_SIDES], st_candidate_namer *namer, double threshold,
                     st_comparison *comparison, st_error *error) {
    st_pool *pool = &comparison->pool;
    indexed_run indexed[ST_SIDES];
    bool ok = true;
    for (int side = 0; side < ST_SIDES; side++) {
        indexed[side] = (indexed_run){.results = &runs[side]};
        ok = ok && st_json_parse(runs[side].run.settings, &indexed[side].settings) &&
             index_run(pool, namer, &indexed[side]);
    }
    for (way how = AS_GIVEN; ok && how < WAY_COUNT; how++)
        ok = find_partners(pool, indexed, how);
    json_decref(indexed[ST_BEFORE].settings);
    json_decref(indexed[ST_AFTER].settings);
    if (!ok || !list_matches(comparison, indexed))
        return ST_OUT_OF_MEMORY(error);
    int32_t shared = 0;
    for (int32_t w = 0; w < comparison->workloads.count; w++)
        shared += comparison->workloads.items[w].timed + comparison->workloads.items[w].broken > 0;
    for (int32_t w = 0; w < comparison->workloads.count; w++) {
        st_compared_workload *workload = &comparison->workloads.items[w];
        if (!judge_workload(comparison, workload, shared, threshold))
            return ST_OUT_OF_MEMORY(error);
        conclude(comparison, workload, threshold);
    }
    return shared > 0 ? ST_OK : explain_no_match(comparison, error);
}
