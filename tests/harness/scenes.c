/* Each value of each knob has an effect of up to 12%, and each pair and each candidate a small one
 * of its own. Steps scatter by 2% in every scene. */
#include "tests/harness/scenes.h"

#include "core/random.h"
#include "core/text/json.h"
#include "core/text/json_io.h"
#include "tests/harness/made_up.h"
#include "tests/support/test.h"

#include <math.h>

enum { AXES = 7, CANDIDATES = 512, EXHAUSTIVE_STEPS = 2 + 20, MAX_RANKS = 4 };

static const struct {
    st_knob knob;
    int count;
} axes[AXES] = {{ST_KNOB_CHECKPOINT, 4},
                {ST_KNOB_MEM_OPT, 4},
                {ST_KNOB_OPERATOR_FUSION, 2},
                {ST_KNOB_CONSTANT_FOLDING, 2},
                {ST_KNOB_GRAPH_OPTIMIZATION, 2},
                {ST_KNOB_OPTIMIZER_IN_BACKWARD, 2},
                {ST_KNOB_COMPILE, 2}};

typedef struct {
    test_world base;
    const test_scene *scene;
    uint64_t key, draws;
    bool predicts;
    int slow_rank;
    double ms, true_ms[CANDIDATES], predicted_ms[CANDIDATES];
    double clocks[MAX_RANKS], spent_ms; /* the clocks count usual steps */
    int bursts_left[MAX_RANKS], first_steps;
} world;

static double uniform(world *w) {
    return st_random_uniform(w->key, w->draws++);
}

static double normal(world *w) {
    return st_random_normal(st_random_key(w->key, 1), w->draws++);
}

static int value_of(int candidate, int axis) {
    for (int i = 0; i < axis; i++)
        candidate /= axes[i].count;
    return candidate % axes[axis].count;
}

static int number_of(const st_candidate *candidate) {
    int number = 0;
    for (int axis = AXES - 1; axis >= 0; axis--)
        number = number * axes[axis].count + (int)candidate->values[axes[axis].knob];
    return number;
}

static int find_best(const world *w) {
    int best = 0;
    for (int c = 0; c < CANDIDATES; c++)
        best = w->true_ms[c] < w->true_ms[best] ? c : best;
    return best;
}

/* The planner knows nothing of it. */
static void plant_pair(world *w) {
    int best = find_best(w), a = (int)(AXES * uniform(w));
    int b = (a + 1 + (int)((AXES - 1) * uniform(w))) % AXES;
    int at_a = (value_of(best, a) + 1) % axes[a].count,
        at_b = (value_of(best, b) + 1) % axes[b].count;
    double least = INFINITY, goal = w->true_ms[best] * (1 - w->scene->pair);
    for (int pass = 0; pass < 2; pass++) {
        for (int c = 0; c < CANDIDATES; c++) {
            if (value_of(c, a) != at_a || value_of(c, b) != at_b)
                continue;
            if (pass == 0)
                least = fmin(least, w->true_ms[c]);
            else
                w->true_ms[c] *= goal / least;
        }
    }
}

/* The planner errs by 3% on each value, and by as much again on each candidate. */
static void make_model(world *w) {
    double effects[AXES][4], errors[AXES][4];
    for (int i = 0; i < AXES * 4; i++) {
        effects[i / 4][i % 4] = 0.12 * uniform(w);
        errors[i / 4][i % 4] = 0.03 * normal(w);
    }
    for (int c = 0; c < CANDIDATES; c++) {
        double level = 0.005 * normal(w) - 0.06 * AXES, error = 0.03 * normal(w);
        for (int a = 0; a < AXES; a++) {
            level += effects[a][value_of(c, a)];
            error += errors[a][value_of(c, a)];
            for (int b = 0; b < a; b++) {
                int pair = ((a * 4 + value_of(c, a)) * AXES + b) * 4 + value_of(c, b);
                level += 0.003 * st_random_normal(st_random_key(w->key, 2), (uint64_t)pair);
            }
        }
        w->true_ms[c] = w->ms * exp(level);
        w->predicted_ms[c] = 0.7 * w->true_ms[c] * exp(error);
    }
    if (w->scene->pair > 0)
        plant_pair(w);
}

static double disturbance(world *w, int rank) {
    const test_scene *scene = w->scene;
    int *burst = &w->bursts_left[rank];
    *burst = *burst > 0 ? *burst - 1 : scene->burst_steps * (uniform(w) < scene->bursts);
    double phase = w->clocks[rank] * w->base.ranks / 100;
    double drift = scene->drift * (w->key % 2 ? phase / 8 : sin(w->key / 2 % 2 ? phase : -phase));
    return exp(0.02 * normal(w)) * (*burst ? 1.5 : 1) *
           (1 + scene->cold * exp(-w->clocks[rank] * w->base.ranks / (scene->cold_steps + 1))) *
           exp(drift) * (rank == w->slow_rank ? 1 + scene->slow_rank : 1) *
           (uniform(w) < scene->spikes ? pow(1 - uniform(w), -0.3) : 1);
}

static double take_step(world *w, int rank, int candidate, int64_t step, double offset) {
    const test_scene *scene = w->scene;
    bool compiles = value_of(candidate, AXES - 1) == 1 && step < 3;
    double ms = w->true_ms[candidate] * exp(offset) * disturbance(w, rank) *
                (1 + compiles * scene->compiling) *
                (1 + (step == 0) * scene->first_step + scene->settling * pow(3, (double)-step));
    w->clocks[rank] += ms / w->ms;
    w->spent_ms += ms;
    return ms;
}

/* On the same machine, but for its drift: a longer search would see more of that. */
static double spent_by_exhaustive_search(world w) {
    test_scene scene = *w.scene;
    scene.drift = 0;
    w.scene = &scene;
    for (int c = 0; c < CANDIDATES; c++)
        for (int step = 0; step < EXHAUSTIVE_STEPS; step++)
            take_step(&w, c % w.base.ranks, c, step, 0);
    return w.spent_ms;
}

static json_t *time_steps(world *w, int rank, const json_t *request, int candidate) {
    int64_t warmup = st_json_integer_at(request, "warmup");
    double cutoff_ms = st_json_number_at(request, "cutoff_ms");
    double offset = w->scene->offsets * normal(w);
    double spent_ms = w->spent_ms;
    json_t *times = json_array();
    w->first_steps += warmup == 0;
    for (int64_t step = 0; step < warmup + st_json_integer_at(request, "steps"); step++) {
        double ms = take_step(w, rank, candidate, step, offset);
        if (step >= warmup)
            times = st_json_append(times, json_pack("[fii]", ms, 0, 0));
        if (step == warmup && cutoff_ms > 0 && ms > cutoff_ms)
            break;
    }
    w->base.seconds += (w->spent_ms - spent_ms) / 1000;
    return times;
}

static json_t *offer_knobs(void) {
    json_t *knobs = json_object();
    for (int axis = 0; axis < AXES; axis++) {
        st_knob knob = axes[axis].knob;
        json_t *values = json_array();
        for (int i = 0; i < axes[axis].count; i++)
            values = st_json_append(
                values, st_knob_value_to_json(knob, ((int)st_candidate_default().values[knob] + i) %
                                                        axes[axis].count));
        knobs = st_json_put(knobs, st_knob_name(knob), json_pack("{so}", "search", values));
    }
    return knobs;
}

static json_t *answer(test_world *base, int rank, const st_task *task, const char *kind,
                      const st_candidate *candidate) {
    world *w = (world *)base;
    if (strcmp(kind, "open") == 0)
        return json_pack("{si si so}", "version", 1, "free_bytes", 4000, "knobs", offer_knobs());
    if (strcmp(kind, "plan") == 0)
        return json_pack("{s{si sf} si s{}}", "summary", "planned_peak_bytes",
                         100 - 10 * (int)candidate->values[ST_KNOB_CHECKPOINT], "predicted_ms",
                         w->predicts * w->predicted_ms[number_of(candidate)], "program",
                         number_of(candidate), "file");
    if (strcmp(kind, "trial") == 0)
        return json_pack("{so so}", "fingerprint", test_fingerprint(0), "phase_ms",
                         time_steps(w, rank, task->request, number_of(candidate)));
    return strcmp(kind, "reference") == 0 ? json_pack("{so}", "fingerprint", test_fingerprint(0))
                                          : json_pack("{ss}", "declined", "not simulated");
}

static double truth_of(const world *w, const char *stored) {
    st_error error;
    st_candidate candidate;
    json_t *knobs = json_loads(stored, 0, NULL);
    ASSERT_OK(st_candidate_from_json(knobs, &candidate, &error));
    json_decref(knobs);
    return w->true_ms[number_of(&candidate)];
}

static void add_score(const world *w, double exhaustive_ms, test_score *score) {
    const st_results *results = &w->base.results;
    double timed = 0, covered = 0, winner_ms = NAN;
    for (int32_t i = 0; i < results->trials.count; i++) {
        const st_trial_row *row = &results->trials.items[i];
        double ms = truth_of(w, row->candidate);
        bool covers = row->step_ms_low <= ms && ms <= row->step_ms_high;
        timed += row->status == ST_STATUS_OK;
        covered += covers;
        score->lone_visits += row->status == ST_STATUS_OK && row->visits < 2;
        if (!row->best)
            continue;
        winner_ms = ms;
        score->time_covered += covers;
        score->reach += (row->step_ms_high / row->step_ms - 1) / score->seeds;
    }
    const st_baseline_row *plain = results->baselines.items;
    ck_assert(results->baselines.count > 0 && strcmp(plain->kind, "plain") == 0);
    double ratio = truth_of(w, plain->candidate) / winner_ms;
    score->gain_covered += plain->ratio_low <= ratio && ratio <= plain->ratio_high;
    score->close += winner_ms <= 1.02 * w->true_ms[find_best(w)];
    score->others_covered += covered / timed / score->seeds;
    score->spent += w->spent_ms / exhaustive_ms / score->seeds;
    score->most_spent = fmax(score->most_spent, w->spent_ms / exhaustive_ms);
    score->first_steps += w->first_steps;
}

test_score test_play(const test_scene *scene, int seeds) {
    test_score score = {.seeds = seeds};
    st_workloads workloads = test_workloads("tune model -o unused --runner true");
    for (int seed = 0; seed < seeds; seed++) {
        int ranks = scene->slow_rank > 0 ? 2 << seed / 4 % 2 : 1 << seed % 3;
        world w = {{answer, .ranks = ranks, .keeps_time = true},
                   scene,
                   st_random_key(17, (uint64_t)seed),
                   .predicts = seed % 2,
                   .slow_rank = seed / 8 % ranks,
                   .ms = seed / 2 % 2 ? 1500 : 10};
        make_model(&w);
        double exhaustive_ms = spent_by_exhaustive_search(w);
        ck_assert_int_eq(test_tune(&w.base, &workloads), ST_OK);
        add_score(&w, exhaustive_ms, &score);
        st_results_release(&w.base.results);
    }
    st_pool_release(&workloads.pool);
    return score;
}
