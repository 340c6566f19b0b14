#include "strategies/solver/timeline.h"

#include "strategies/solver/solvers.h"

#include <stdlib.h>
#include <string.h>

/* Long plans get fewer, so that the tree stays small. */
enum { SLOTS_PER_STEP = 8, LONG_PLAN = 1 << 14, SLOTS_PER_STEP_IF_LONG = 3, MAX_SLOTS = 1 << 29 };

#define HAS_ROOM(line, list, wanted)                                                               \
    ((wanted) <= (list)->capacity ||                                                               \
     st_pool_reserve(&(line)->pool, &(list)->items, &(list)->capacity, wanted,                     \
                     sizeof(*(list)->items)) ||                                                    \
     !((line)->out_of_memory = true))

static inline void note(st_timeline *line, st_id_list *list, int32_t slot) {
    if (HAS_ROOM(line, list, list->count + 1))
        list->items[list->count++] = slot;
}

/* Puts the slot in at `rank` if `sign` is 1, and takes it out if -1. */
static inline void splice(st_timeline *line, st_id_list *list, int32_t rank, int32_t slot,
                          int sign) {
    if (sign < 0) {
        for (int32_t i = rank + 1; i < list->count; i++)
            list->items[i - 1] = list->items[i];
        list->count--;
    } else if (HAS_ROOM(line, list, list->count + 1)) {
        for (int32_t i = list->count++; i > rank; i--)
            list->items[i] = list->items[i - 1];
        list->items[rank] = slot;
    }
    line->work += 1 + (list->count - rank) / 64;
}

static inline void free_at(st_timeline *line, int32_t slot, int64_t bytes) {
    line->freed[slot] += bytes;
    if (slot < line->slot_count)
        note(line, &line->touched, slot);
}

static void edit_use(st_timeline *line, int32_t value, int32_t slot, int sign) {
    st_history *history = &line->history[value];
    int32_t use = st_slots_rank(&history->uses, slot), make = st_slots_rank(&history->makes, slot);
    if (st_slots_at(&history->uses, use + (sign < 0)) >= st_slots_at(&history->makes, make)) {
        int32_t made = history->makes.items[make - 1], used = st_slots_at(&history->uses, use - 1);
        free_at(line, used > made ? used : made, -sign * line->tasks->bytes[value]);
        free_at(line, slot, sign * line->tasks->bytes[value]);
        if (sign < 0 && used < made)
            note(line, &line->suspects, made);
    }
    splice(line, &history->uses, use, slot, sign);
}

static void edit_make(st_timeline *line, int32_t value, int32_t slot, int sign) {
    st_history *history = &line->history[value];
    int32_t use = st_slots_rank(&history->uses, slot), make = st_slots_rank(&history->makes, slot);
    int32_t made = st_slots_at(&history->makes, make - 1);
    int32_t used = st_slots_at(&history->uses, use - 1);
    if (st_slots_at(&history->uses, use) >= st_slots_at(&history->makes, make + (sign < 0))) {
        free_at(line, slot, sign * line->tasks->bytes[value]);
        note(line, &line->suspects, slot);
    } else if (made >= 0) { /* The later readers change copies, and the earlier copy ends sooner. */
        free_at(line, used > made ? used : made, sign * line->tasks->bytes[value]);
        if (sign > 0 && used < made)
            note(line, &line->suspects, made);
    }
    splice(line, &history->makes, make, slot, sign);
}

static void edit(st_timeline *line, int32_t t, int32_t slot, int sign) {
    if (line->out_of_memory)
        return;
    const st_solver_task *task = &line->tasks->items[t];
    for (int32_t i = 0; i < task->inputs.count; i++)
        edit_use(line, task->inputs.items[i], slot, sign);
    for (int32_t i = 0; i < task->outputs.count; i++)
        edit_make(line, task->outputs.items[i], slot, sign);
    st_id_list *runs = &line->runs[t];
    splice(line, runs, st_slots_rank(runs, slot), slot, sign);
    line->task_at[slot] = sign > 0 ? t : -1;
    line->charge += sign * task->charge;
    note(line, &line->touched, slot);
    if (sign > 0 && runs->count == task->least_runs + 1) {
        line->surplus_place[t] = line->surplus_count;
        line->surplus[line->surplus_count++] = t;
    } else if (sign < 0 && runs->count == task->least_runs) {
        int32_t last = line->surplus[--line->surplus_count];
        line->surplus[line->surplus_place[t]] = last;
        line->surplus_place[last] = line->surplus_place[t];
    }
}

static void log_and_edit(st_timeline *line, st_edit change) {
    if (HAS_ROOM(line, &line->edits, line->edits.count + 1))
        line->edits.items[line->edits.count++] = change;
    edit(line, change.task, change.slot, change.added ? 1 : -1);
}

void st_timeline_add(st_timeline *line, int32_t task, int32_t slot) {
    log_and_edit(line, (st_edit){task, slot, true});
}

void st_timeline_remove(st_timeline *line, int32_t slot) {
    log_and_edit(line, (st_edit){line->task_at[slot], slot, false});
}

void st_timeline_prune(st_timeline *line) {
    while (line->suspects.count > 0 && !line->out_of_memory) {
        int32_t slot = line->suspects.items[--line->suspects.count], t = line->task_at[slot];
        if (t < 0 || line->runs[t].count <= line->tasks->items[t].least_runs)
            continue;
        st_solver_ids outputs = line->tasks->items[t].outputs;
        bool read = false;
        for (int32_t i = 0; !read && i < outputs.count; i++)
            read = st_history_lives_on(&line->history[outputs.items[i]], slot);
        if (!read)
            st_timeline_remove(line, slot);
    }
}

static int64_t bytes_in_place(st_timeline *line, const st_solver_task *task, int32_t slot) {
    /* `suspects` lends its end to the inputs that are taken. */
    int32_t first = line->suspects.count;
    int64_t bytes = 0;
    for (int32_t i = 0; i < task->outputs.count; i++) {
        const st_solver_value *output = &line->tasks->problem->values[task->outputs.items[i]];
        for (int32_t k = 0; k < output->overwrites.count; k++) {
            int32_t v = output->overwrites.items[k];
            bool available = line->tasks->bytes[v] == output->bytes &&
                             !st_history_lives_on(&line->history[v], slot);
            for (int32_t j = first; available && j < line->suspects.count; j++)
                available = line->suspects.items[j] != v;
            if (available) {
                note(line, &line->suspects, v);
                bytes += output->bytes;
                break;
            }
        }
    }
    line->suspects.count = first;
    return bytes;
}

static st_peak_span span_of(st_timeline *line, int32_t slot) {
    if (line->task_at[slot] < 0)
        return ST_PEAK_EMPTY;
    const st_solver_task *task = &line->tasks->items[line->task_at[slot]];
    int64_t peak = task->output_bytes + task->workspace_bytes;
    if (task->overwrites)
        peak -= bytes_in_place(line, task, slot);
    return st_peaks_occupied(&line->peaks, task->output_bytes - line->freed[slot], peak);
}

static int compare_slots(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

static void sort_slots(int32_t *slots, int32_t count) {
    if (count > 96) {
        qsort(slots, count, sizeof *slots, compare_slots);
        return;
    }
    for (int32_t i = 1; i < count; i++) {
        int32_t slot = slots[i], at = i;
        for (; at > 0 && slots[at - 1] > slot; at--)
            slots[at] = slots[at - 1];
        slots[at] = slot;
    }
}

void st_timeline_measure(st_timeline *line) {
    if (line->out_of_memory || !HAS_ROOM(line, &line->changes, line->touched.count))
        return;
    int32_t *slots = line->touched.items, count = 0;
    sort_slots(slots, line->touched.count);
    for (int32_t i = 0; i < line->touched.count; i++)
        if (i == 0 || slots[i] != slots[i - 1])
            line->changes.items[count++] = (st_peak_saved){slots[i], span_of(line, slots[i])};
    line->touched.count = 0;
    line->out_of_memory |= !st_peaks_update(&line->peaks, line->changes.items, count, &line->pool);
}

void st_timeline_commit(st_timeline *line) {
    line->edits.count = line->touched.count = line->suspects.count = line->peaks.saved.count = 0;
    line->committed_charge = line->charge;
}

void st_timeline_undo(st_timeline *line) {
    for (int32_t i = line->edits.count - 1; i >= 0; i--) {
        st_edit change = line->edits.items[i];
        edit(line, change.task, change.slot, change.added ? -1 : 1);
    }
    st_peaks_undo(&line->peaks);
    line->charge = line->committed_charge;
    st_timeline_commit(line);
}

static bool allocate(st_timeline *line, int32_t step_count, double beta) {
    int64_t wanted = step_count > LONG_PLAN ? (int64_t)step_count * SLOTS_PER_STEP_IF_LONG
                                            : (int64_t)step_count * SLOTS_PER_STEP;
    if (wanted > MAX_SLOTS)
        return false;
    for (line->slot_count = 256; line->slot_count < wanted;)
        line->slot_count *= 2;
    st_pool *pool = &line->pool;
    line->task_at = ST_NEW(pool, int32_t, line->slot_count);
    line->freed = ST_NEW(pool, int64_t, line->slot_count + 1);
    line->runs = ST_NEW(pool, st_id_list, line->tasks->count);
    line->history = ST_NEW(pool, st_history, line->tasks->value_count);
    line->surplus = ST_NEW(pool, int32_t, line->tasks->count);
    line->surplus_place = ST_NEW(pool, int32_t, line->tasks->count);
    return line->task_at && line->freed && line->runs && line->history && line->surplus &&
           line->surplus_place && st_peaks_create(&line->peaks, line->slot_count, beta, pool);
}

bool st_timeline_create(st_timeline *line, const st_tasks *tasks, st_solver_sequence sequence,
                        double beta) {
    *line = (st_timeline){.tasks = tasks};
    if (!allocate(line, sequence.count, beta))
        return false;
    memset(line->task_at, -1, line->slot_count * sizeof *line->task_at);
    for (int32_t i = 0; i < sequence.count; i++) {
        edit(line, st_task_of_step(tasks, sequence.steps[i]),
             (int32_t)((i + 1) * (int64_t)line->slot_count / (sequence.count + 1)), 1);
        line->touched.count = line->suspects.count = 0;
    }
    for (int32_t v = 0; v < tasks->problem->value_count && !line->out_of_memory; v++)
        if (tasks->problem->values[v].kept)
            edit_use(line, v, line->slot_count, 1);
    for (int32_t slot = 0; slot < line->slot_count; slot++)
        line->peaks.spans[line->slot_count + slot] = span_of(line, slot);
    st_peaks_rebuild(&line->peaks);
    st_timeline_commit(line);
    return !line->out_of_memory;
}

void st_timeline_destroy(st_timeline *line) {
    st_pool_release(&line->pool);
}

bool st_timeline_read(const st_timeline *line, const int32_t *task_at, st_pool *pool,
                      st_solver_sequence *sequence) {
    int32_t count = 0;
    for (int32_t slot = 0; slot < line->slot_count; slot++)
        count += task_at[slot] >= 0;
    st_solver_step *steps = ST_NEW(pool, st_solver_step, count);
    if (!steps)
        return false;
    *sequence = (st_solver_sequence){steps, count};
    for (int32_t slot = 0; slot < line->slot_count; slot++)
        if (task_at[slot] >= 0)
            *steps++ = line->tasks->items[task_at[slot]].step;
    return true;
}
