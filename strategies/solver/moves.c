#include "strategies/solver/moves.h"

#include "strategies/solver/solvers.h"

enum { CONE_DEPTH = 5, CONE_RUNS = 24, SLOTS_SEARCHED = 64 };

int32_t st_empty_slot(const st_timeline *line, int32_t from, int32_t limit, int direction) {
    int32_t distance = (int32_t)st_solver_min((limit - from) * direction, SLOTS_SEARCHED);
    for (int32_t i = 0; i < distance; i++)
        if (line->task_at[from + i * direction] < 0)
            return from + i * direction;
    return -1;
}

/* A run of the task must come after this slot. */
static int32_t earliest(st_timeline *line, const st_solver_task *task) {
    int64_t low = -1;
    for (int32_t i = 0; i < task->inputs.count; i++)
        low = st_solver_max(low, st_slots_at(&line->history[task->inputs.items[i]].makes, 0));
    for (int32_t i = 0; i < task->after.count; i++) {
        const st_id_list *runs = &line->runs[task->after.items[i]];
        low = st_solver_max(low, runs->items[runs->count - 1]);
    }
    line->work += task->inputs.count / 4 + task->after.count / 4;
    return (int32_t)low;
}

/* A run of the task must come before this slot. */
static int32_t deadline(st_timeline *line, const st_solver_task *task) {
    int64_t high = line->slot_count;
    for (int32_t i = 0; i < task->before.count; i++)
        high = st_solver_min(high, line->runs[task->before.items[i]].items[0]);
    line->work += task->before.count / 4;
    return (int32_t)high;
}

/* Between the two, and most often just before `high`; or -1. */
static int32_t slot_between(const st_timeline *line, st_dice *dice, int32_t low, int32_t high,
                            bool anywhere) {
    if (high - low < 2)
        return -1;
    return st_empty_slot(line, high - 1 - (anywhere ? st_roll(dice, high - low - 1) : 0), low, -1);
}

static void reload(st_timeline *line, st_dice *dice, int32_t value, int32_t idle, int32_t use) {
    int32_t out = line->tasks->swap_out[value];
    bool sent = line->runs[out].count > 0;
    int32_t out_slot = sent ? line->runs[out].items[0] : st_empty_slot(line, idle + 1, use, 1);
    int32_t slot = slot_between(line, dice, out_slot > idle ? out_slot : idle, use, false);
    if (out_slot < 0 || slot < 0)
        return;
    if (!sent)
        st_timeline_add(line, out, out_slot);
    st_timeline_add(line, out + 1, slot);
}

/* Makes the value anew for its reader at `use`, and by chance the inputs that would otherwise live
 * longer for that: the cone. */
static void remake(st_timeline *line, st_dice *dice, int32_t value, int32_t use, int depth) {
    if (value >= line->tasks->problem->value_count || line->edits.count >= CONE_RUNS ||
        line->out_of_memory)
        return;
    const st_history *history = &line->history[value];
    int32_t idle = (int32_t)st_solver_max(st_slot_before(&history->uses, use),
                                          st_slot_before(&history->makes, use));
    int32_t t = line->tasks->maker[value];
    const st_solver_task *task = &line->tasks->items[t];
    if (line->tasks->swap_out[value] && (task->once || st_roll(dice, 2))) {
        reload(line, dice, value, idle, use);
        return;
    }
    if (task->once)
        return;
    /* After a copy of the value, so after a first copy of every input. */
    int32_t high = (int32_t)st_solver_min(use, deadline(line, task));
    int32_t slot = slot_between(line, dice, idle, high, depth == 0 && st_roll(dice, 4) == 0);
    if (slot < 0)
        return;
    st_timeline_add(line, t, slot);
    for (int32_t i = 0; depth < CONE_DEPTH && i < task->inputs.count; i++) {
        int32_t input = task->inputs.items[i];
        if (!st_history_lives_on(&line->history[input], slot) && st_roll(dice, 4) > 0)
            remake(line, dice, input, slot, depth + 1);
    }
}

static void add_copy(st_timeline *line, st_dice *dice) {
    if (line->tasks->problem->value_count == 0)
        return;
    int32_t value = st_roll(dice, line->tasks->problem->value_count);
    const st_id_list *uses = &line->history[value].uses;
    if (uses->count > 0)
        remake(line, dice, value, uses->items[st_roll(dice, uses->count)], 0);
}

static void remove_copy(st_timeline *line, st_dice *dice) {
    int32_t t = line->surplus[st_roll(dice, line->surplus_count)];
    const st_solver_task *task = &line->tasks->items[t];
    int32_t slot = line->runs[t].items[st_roll(dice, line->runs[t].count)];
    for (int32_t i = 0; i < task->outputs.count; i++) {
        const st_history *history = &line->history[task->outputs.items[i]];
        if (history->makes.items[0] == slot && st_history_lives_on(history, slot))
            return;
    }
    st_timeline_remove(line, slot);
}

static void shift(st_timeline *line, st_dice *dice) {
    bool surplus = line->surplus_count > 0 && st_roll(dice, 8) == 0;
    int32_t t = surplus ? line->surplus[st_roll(dice, line->surplus_count)]
                        : st_roll(dice, line->tasks->problem->node_count);
    const st_solver_task *task = &line->tasks->items[t];
    int32_t slot = line->runs[t].items[st_roll(dice, line->runs[t].count)];
    int32_t low = earliest(line, task), high = deadline(line, task);
    for (int32_t i = 0; i < task->outputs.count; i++)
        high = (int32_t)st_solver_min(
            high, st_slot_after(&line->history[task->outputs.items[i]].uses, slot));
    if (st_roll(dice, 4) > 0) /* so as to read the same copies */
        for (int32_t i = 0; i < task->inputs.count; i++)
            low = (int32_t)st_solver_max(
                low, st_slot_before(&line->history[task->inputs.items[i]].makes, slot));
    int32_t target = slot_between(line, dice, low, high, true);
    if (target < 0)
        return;
    st_timeline_add(line, t, target);
    st_timeline_remove(line, slot);
}

void st_move(st_timeline *line, st_dice *dice) {
    int32_t kind = st_roll(dice, 10);
    if (kind < 3)
        add_copy(line, dice);
    else if (kind < 5 && line->surplus_count > 0)
        remove_copy(line, dice);
    else
        shift(line, dice);
    st_timeline_prune(line);
}
