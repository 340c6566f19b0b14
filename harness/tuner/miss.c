/* The verdict on a missed budget, in words and as JSON. */
#include "harness/tuner/miss.h"

#include "results/analysis/curve.h"

static bool is_impossible(const st_miss *miss) {
    return miss->lower_bound_bytes > miss->budget_bytes;
}

static st_status explain_bound(const st_miss *miss, st_error *error) {
    if (miss->persistent_bytes > 0)
        st_error_set(error, ST_NO_FIT, "%s (parameters and optimizer state: %s)", error->message,
                     st_format_bytes(miss->persistent_bytes).text);
    if (miss->lower_bound_bytes <= 0)
        return ST_NO_FIT;
    char knobs[256];
    st_candidate_format(&miss->bounded, knobs, sizeof knobs);
    st_label bound = st_format_bytes(miss->lower_bound_bytes);
    if (is_impossible(miss))
        return ST_FAIL(error, ST_NO_FIT,
                       "%s; no plan can exist: %s needs at least %s, however it recomputes, swaps "
                       "or reorders%s",
                       error->message, knobs, bound.text,
                       miss->searched ? ", and no other candidate's bound is lower" : "");
    bool solved =
        miss->searched || miss->bounded.values[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_SOLVER;
    return ST_FAIL(error, ST_NO_FIT,
                   "%s; no plan found, but one may exist: with %s the lower bound is %s%s",
                   error->message, knobs, bound.text, solved ? "" : "; try checkpoint=solver");
}

/* Only sharding shrinks the weights and state. It is worth a word where they take half the budget.
 */
st_status st_miss_explain(const st_miss *miss, st_error *error) {
    explain_bound(miss, error);
    if (miss->sharding_ranks == 0 || miss->smallest_bytes <= miss->budget_bytes ||
        miss->persistent_bytes <= miss->budget_bytes / 2)
        return ST_NO_FIT;
    const double *knobs = miss->smallest.values;
    bool shards_all =
        knobs[ST_KNOB_SHARDING] == ST_SHARDING_ZERO3 &&
        (knobs[ST_KNOB_SHARD_RANKS] == 0 || knobs[ST_KNOB_SHARD_RANKS] == miss->sharding_ranks);
    if (miss->sharding_ranks > 1 && !shards_all)
        return ST_FAIL(error, ST_NO_FIT,
                       "%s; sharding=zero3 with shard_ranks=0 would divide the weights and state "
                       "among all %d ranks",
                       error->message, miss->sharding_ranks);
    return ST_FAIL(error, ST_NO_FIT,
                   "%s; more ranks can share the weights and state, so try --ranks-per-trial %d, "
                   "or ask steptune fit how many it takes",
                   error->message, 2 * miss->sharding_ranks);
}

json_t *st_miss_to_json(const st_miss *miss) {
    st_outcome outcome = is_impossible(miss) ? ST_OUTCOME_IMPOSSIBLE : ST_OUTCOME_NOT_FOUND;
    return json_pack("{ss sI sI so sI so}", "outcome", st_outcome_name(outcome), "budget_bytes",
                     (json_int_t)miss->budget_bytes, "smallest_bytes",
                     (json_int_t)miss->smallest_bytes, "smallest_candidate",
                     st_candidate_to_json(&miss->smallest), "lower_bound_bytes",
                     (json_int_t)miss->lower_bound_bytes, "lower_bound_candidate",
                     st_candidate_to_json(&miss->bounded));
}
