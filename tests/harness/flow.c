/* The statistics of gradient flow, against closed forms. */
#include "harness/judge/flow.h"
#include "core/text/json.h"
#include "tests/support/test.h"

#include <math.h>

enum { LAYERS = 3, STEPS = 4, RANKS = 2 };

/* `own` has the norms by step, rank and layer. Those at the outputs grow by `gain` toward the first
 * layer. */
static st_flow make_flow(st_pool *pool, const double *own, int ranks, double gain) {
    json_t *replies = json_array();
    for (int rank = 0; rank < ranks; rank++) {
        json_t *norms = json_array(), *outputs = json_array();
        for (int step = 0; step < STEPS; step++) {
            const double *at = own + ((int64_t)step * ranks + rank) * LAYERS;
            norms = st_json_append(norms, json_pack("[ooo]", st_json_number(at[0]),
                                                    st_json_number(at[1]), st_json_number(at[2])));
            outputs = st_json_append(outputs, json_pack("[ffi]", gain * gain, gain, 1));
        }
        replies =
            st_json_append(replies, json_pack("{s[sss] so so}", "layers", "first", "middle", "last",
                                              "norms", norms, "output_norms", outputs));
    }
    st_error error;
    st_flow flow;
    ASSERT_OK(st_flow_from_probes(pool, replies, &flow, &error));
    json_decref(replies);
    return flow;
}

static void assert_warning(st_pool *pool, const st_flow *flow, const char *expected) {
    st_error error;
    st_texts warnings = {0};
    ASSERT_OK(st_flow_diagnose(pool, flow, &warnings, &error));
    ck_assert_int_eq(warnings.count, expected != NULL);
    ck_assert(!expected || (warnings.items && strstr(warnings.items[0], expected)));
}

TEST(scores_are_the_decades_from_the_last_layer_to_the_first) {
    st_pool pool = {0};
    double own[STEPS * LAYERS];
    for (int i = 0; i < STEPS * LAYERS; i++)
        own[i] = 1;
    st_flow flow = make_flow(&pool, own, 1, 0.01);
    ck_assert(fabs(flow.vanishing[0] - 4) < 1e-12 && flow.exploding[0] == 0);
    assert_warning(
        &pool, &flow,
        "shrink by 4.0 powers of ten from the last layer, \"last\", back to the first, \"first\"");
    flow = make_flow(&pool, own, 1, 10);
    ck_assert(fabs(flow.exploding[0] - 2) < 1e-12 && flow.vanishing[0] == 0);
    assert_warning(&pool, &flow, NULL);
    own[1] = NAN;
    flow = make_flow(&pool, own, 1, 10);
    ck_assert(isinf(flow.exploding[0]) && isfinite(flow.exploding[1]));
    assert_warning(&pool, &flow, "(NaN or infinity) in \"middle\"");
    st_pool_release(&pool);
}

/* All layers share a trend over the steps, which must not count. Within a step, the second layer
 * moves with the first and the third against the second. */
TEST(correlations_leave_out_what_a_step_has_in_common) {
    st_pool pool = {0};
    double own[STEPS][RANKS][LAYERS];
    for (int step = 0; step < STEPS; step++)
        for (int rank = 0; rank < RANKS; rank++)
            for (int layer = 0; layer < LAYERS; layer++)
                own[step][rank][layer] =
                    exp(5 * step + (layer == 2 ? -1 : layer + 1) * rank * (step + 1));
    st_flow flow = make_flow(&pool, &own[0][0][0], RANKS, 1);
    ck_assert(fabs(flow.correlations[0] - 1) < 1e-9 && fabs(flow.correlations[1] + 1) < 1e-9);

    /* On one rank the differences are (1, 2, 3), (2, 1, 3) and (3, 2, 1). */
    static const double logs[STEPS][LAYERS] = {{0, 0, 0}, {1, 2, 3}, {3, 3, 5}, {6, 6, 6}};
    double alone[STEPS * LAYERS];
    for (int i = 0; i < STEPS * LAYERS; i++)
        alone[i] = exp(logs[i / LAYERS][i % LAYERS]);
    flow = make_flow(&pool, alone, 1, 1);
    ck_assert(fabs(flow.correlations[0] - 0.5) < 1e-9 && fabs(flow.correlations[1] + 0.5) < 1e-9);
    st_pool_release(&pool);
}
