/* The annealer keeps a swapped value off the device for as long as it can, so computation waits for
 * each transfer. This starts swaps in sooner, and waits for swaps out later, where there is room.
 */
#include "strategies/solver/moves.h"
#include "strategies/solver/solvers.h"

enum { MAX_DISTANCE = 4096 }; /* in slots */

/* How far from `slot`, short of `limit`, until computation has taken `seconds`. */
static int32_t distance_to_hide(const st_timeline *line, int32_t slot, int32_t limit, int direction,
                                double seconds) {
    const st_solver_problem *problem = line->tasks->problem;
    int32_t most = (int32_t)st_solver_min((limit - slot) * direction - 1, MAX_DISTANCE);
    int32_t distance = 0;
    while (distance < most && seconds > 0) {
        int32_t t = line->task_at[slot + ++distance * direction];
        seconds -= t >= 0 && t < problem->node_count ? problem->nodes[t].cost : 0;
    }
    return distance;
}

static bool shift_if_it_fits(st_timeline *line, int32_t slot, int32_t target,
                             int64_t budget_bytes) {
    st_timeline_add(line, line->task_at[slot], target);
    st_timeline_remove(line, slot);
    st_timeline_measure(line);
    bool fits = !line->out_of_memory && st_timeline_peak(line) <= budget_bytes;
    if (fits)
        st_timeline_commit(line);
    else
        st_timeline_undo(line);
    return fits;
}

static void stretch(st_timeline *line, int32_t slot, const st_solver_options *options) {
    const st_solver_task *task = &line->tasks->items[line->task_at[slot]];
    const st_history *value = &line->history[task->step.id];
    int direction = task->step.action == ST_SOLVER_SWAP_IN ? -1 : 1;
    int64_t limit =
        direction < 0
            ? st_solver_max(st_slot_before(&value->uses, slot), st_slot_before(&value->makes, slot))
            : st_solver_min(st_slot_after(&value->makes, slot), line->slot_count);
    double seconds = (double)line->tasks->bytes[task->step.id] / options->bytes_per_second;
    int32_t origin = slot, near = 0,
            far = distance_to_hide(line, slot, (int32_t)limit, direction, seconds);
    /* Bisects for the farthest slot that fits, having tried the whole way first. */
    for (int32_t distance = far; near < far && !line->out_of_memory;
         distance = (near + far + 1) / 2) {
        int32_t target =
            st_empty_slot(line, origin + distance * direction, (int32_t)limit, direction);
        if (target >= 0 && shift_if_it_fits(line, slot, target, options->budget_bytes)) {
            slot = target;
            near = (target - origin) * direction;
        } else {
            far = distance - 1;
        }
    }
}

/* Each sweep runs against its transfers' direction, so that it meets each once. */
static void stretch_all(st_timeline *line, const st_solver_options *options) {
    for (int32_t i = 0; i < 2 * line->slot_count && !line->out_of_memory; i++) {
        bool inward = i < line->slot_count;
        int32_t slot = inward ? i : 2 * line->slot_count - 1 - i, t = line->task_at[slot];
        if (t >= 0 &&
            line->tasks->items[t].step.action == (inward ? ST_SOLVER_SWAP_IN : ST_SOLVER_SWAP_OUT))
            stretch(line, slot, options);
    }
}

st_status st_solver_overlap(const st_solver_problem *problem, const st_solver_options *options,
                            st_pool *pool, st_solver_sequence *sequence, st_error *error) {
    st_pool scratch = {0};
    st_tasks tasks;
    st_timeline line = {0};
    bool ok = st_tasks_create(&tasks, problem, options->bytes_per_second, 1, &scratch) &&
              st_timeline_create(&line, &tasks, *sequence, 0);
    if (ok)
        stretch_all(&line, options);
    ok = ok && !line.out_of_memory && st_timeline_read(&line, line.task_at, pool, sequence);
    st_timeline_destroy(&line);
    st_pool_release(&scratch);
    return ok ? ST_OK : ST_OUT_OF_MEMORY(error);
}
