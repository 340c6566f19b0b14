/* A plan's choice, to and from JSON. */
#include "harness/protocol/requests.h"

#include "core/text/json.h"

json_t *st_request(const char *kind, const st_plan_choice *choice, json_t *more) {
    json_t *budget =
        choice->budget_bytes == ST_NO_BUDGET ? json_null() : json_integer(choice->budget_bytes);
    return st_json_merge(json_pack("{ss so sO* so si}", "request", kind, "candidate",
                                   st_candidate_to_full_json(&choice->candidate), "file",
                                   choice->file, "budget_bytes", budget, "ranks", choice->ranks),
                         more);
}

st_status st_request_read(const json_t *request, st_plan_choice *choice, st_error *error) {
    const json_t *budget = json_object_get(request, "budget_bytes");
    *choice = (st_plan_choice){
        .file = json_object_get(request, "file"),
        .budget_bytes = json_is_integer(budget) ? json_integer_value(budget) : ST_NO_BUDGET,
        .ranks = (int)st_json_integer_at(request, "ranks"),
    };
    return st_candidate_from_json(json_object_get(request, "candidate"), &choice->candidate, error);
}
