/* What the stages share. */
#include "harness/tuner/stages/stages.h"

#include "core/text/json.h"
#include "core/text/json_io.h"

#include <string.h>

const st_stage st_stage_done = {0};

st_status st_add_item(st_tuner *tuner, st_item item, st_error *error) {
    return ST_PUSH(&tuner->pool, &tuner->items, item) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_task st_task_for(const st_tuner *tuner, const char *kind, int setup,
                    const st_candidate *candidate, const char *plan, int64_t budget_bytes,
                    json_t *more) {
    st_reach reach = strcmp(kind, "plan") == 0    ? ST_REACH_FIRST
                     : strcmp(kind, "probe") == 0 ? ST_REACH_ALL
                                                  : ST_REACH_GROUP;
    int ranks = st_step_ranks(tuner) * (reach == ST_REACH_ALL ? tuner->options.group_count : 1);
    json_t *file;
    if (!st_json_parse(plan, &file)) {
        json_decref(more);
        return (st_task){0};
    }
    json_t *request =
        st_request(kind, &(st_plan_choice){*candidate, file, budget_bytes, ranks}, more);
    json_decref(file);
    return (st_task){request, reach, .setup = setup};
}

int64_t st_planned_peak(const st_task_outcome *outcome) {
    return st_json_integer_at(json_object_get(st_reply_of(outcome), "summary"),
                              "planned_peak_bytes");
}
