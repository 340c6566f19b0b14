/* What untimed candidates are expected to take, and how unsure that is.
 *
 * A Bayesian linear regression gives each trait an effect of its own. For planned trials it
 * corrects the planner's prediction, and for the others it has only their knobs to go by. Most
 * pairs of traits add nothing to that, and a few a great deal. So each pair has a hope instead of a
 * term: much until it has been timed, and then the least by which any trial with it beat the
 * regression. */
#include "harness/race/state.h"

#include <math.h>

enum { FIRST_TRAIT = 1 + ST_RACE_FEATURES, MOST_TERMS = FIRST_TRAIT + ST_RACE_KNOBS };

/* How far it is believed to err before anything is seen, and with the weight of how many trials. */
static const double usual_error = 0.08, usual_error_weight = 3, least_error = 0.015;

/* The deviations expected of the coefficients. */
static const double intercept_spread = 100, feature_spread = 0.7, trait_spread = 0.1;

static const float untried_hope = 0.4F;

/* A planner is trusted if it has erred by no more than this, over so many trials. */
static const double trusted_error = 0.03;
enum { LEAST_TO_TRUST = 7 };

static int find_trait(const st_cost_model *model, st_knob_value value) {
    for (int32_t i = 0; i < model->traits.count; i++)
        if (model->traits.items[i].knob == value.knob &&
            model->traits.items[i].value == value.value)
            return i;
    return -1;
}

st_traits st_learn_traits(st_race *race, st_cost_model *model, const st_race_knobs *knobs) {
    st_traits traits = {0};
    for (int knob = 0; knob < race->options.knob_count; knob++) {
        st_knob_value value = {knob, knobs->values[knob]};
        if (find_trait(model, value) < 0 && model->traits.count < ST_MOST_TRAITS)
            ST_RACE_PUSH(race, &model->traits, value);
        traits.of[knob] = (int16_t)find_trait(model, value);
    }
    return traits;
}

/* The terms of a trial that are not 0. */
typedef struct {
    int count, unknown; /* `unknown`: its traits that have no term */
    int terms[MOST_TERMS];
    double values[MOST_TERMS];
    double offset; /* what the regression adds to */
} design;

static design design_of_traits(const st_race *race, const st_regression *fit, st_traits traits) {
    design row = {1, .values = {1}};
    for (int knob = 0; knob < race->options.knob_count; knob++) {
        int term = FIRST_TRAIT + traits.of[knob];
        if (term < FIRST_TRAIT || term >= fit->terms) {
            row.unknown++;
            continue;
        }
        row.terms[row.count] = term;
        row.values[row.count++] = 1;
    }
    return row;
}

/* Features are measured from the first trial's, so that the intercept alone carries the scale. */
static design design_of(const st_race *race, const st_race_workload *workload,
                        const st_regression *fit, const st_race_trial_state *trial) {
    design row = design_of_traits(race, fit, trial->traits);
    if (fit == &workload->model.by_knobs)
        return row;
    const st_race_trial_state *origin = st_trial_at(race, workload->trials.items[0]);
    for (int i = 0; i < ST_RACE_FEATURES; i++) {
        row.terms[row.count] = 1 + i;
        row.values[row.count++] = trial->features[i] - origin->features[i];
    }
    row.offset = trial->features[0] - log(trial->work);
    return row;
}

static double *cell(const st_regression *fit, int row, int column) {
    return &fit->system.items[row * (fit->terms + 1) + column];
}

static void observe(st_regression *fit, const design *row, double level, double variance) {
    double weight = 1 / (st_square(fit->error) + variance);
    for (int i = 0; i < row->count; i++) {
        for (int j = 0; j < row->count; j++)
            *cell(fit, row->terms[i], row->terms[j]) += weight * row->values[i] * row->values[j];
        *cell(fit, row->terms[i], fit->terms) += weight * row->values[i] * (level - row->offset);
    }
}

/* Gauss-Jordan in place. The matrix is positive definite, so no pivoting is needed. */
static void invert(st_regression *fit) {
    for (int pivot = 0; pivot < fit->terms; pivot++) {
        double *own = cell(fit, pivot, 0), scale = 1 / own[pivot];
        own[pivot] = 1;
        for (int column = 0; column <= fit->terms; column++)
            own[column] *= scale;
        for (int row = 0; row < fit->terms; row++) {
            double *other = cell(fit, row, 0), factor = other[pivot];
            if (row == pivot || factor == 0)
                continue;
            other[pivot] = 0;
            for (int column = 0; column <= fit->terms; column++)
                other[column] -= factor * own[column];
        }
    }
}

typedef struct {
    double mean, deviation; /* of the regression's own value, without its error */
} fitted_value;

static fitted_value evaluate(const st_regression *fit, const design *row) {
    double mean = row->offset, variance = row->unknown * st_square(trait_spread);
    for (int i = 0; i < row->count; i++) {
        mean += *cell(fit, row->terms[i], fit->terms) * row->values[i];
        for (int j = 0; j < row->count; j++)
            variance += row->values[i] * *cell(fit, row->terms[i], row->terms[j]) * row->values[j];
    }
    return (fitted_value){mean, sqrt(fmax(variance, 0))};
}

/* Knobs alone also learn from what the planner says of the trials that were passed over. */
static void observe_trial(const st_race_workload *workload, st_regression *fit, const design *row,
                          const st_race_trial_state *trial) {
    if (trial->state == ST_TIMED)
        observe(fit, row, trial->level, trial->variance);
    else if (trial->state == ST_PASSED_OVER && !trial->unpredicted &&
             fit == &workload->model.by_knobs)
        observe(fit, row, trial->predicted, st_square(trial->doubt));
}

/* How much a timed trial beat what the other trials say of it, and the share of its own fitted
 * value that those decide. */
static double surprise_of(const st_race *race, const st_race_workload *workload,
                          const st_regression *fit, const st_race_trial_state *trial,
                          double *share) {
    design row = design_of(race, workload, fit, trial);
    fitted_value fitted = evaluate(fit, &row);
    *share =
        fmax(0.01, 1 - st_square(fitted.deviation) / (st_square(fit->error) + trial->variance));
    return (fitted.mean - trial->level) / *share;
}

static void fit_error(const st_race *race, const st_race_workload *workload, st_regression *fit) {
    double squares = usual_error_weight * st_square(usual_error), degrees = usual_error_weight;
    for (int32_t i = 0; i < workload->timed.count; i++) {
        const st_race_trial_state *trial = st_trial_at(race, workload->timed.items[i]);
        double share, total = st_square(fit->error) + trial->variance;
        if (trial->state != ST_TIMED)
            continue;
        double residual = surprise_of(race, workload, fit, trial, &share) * share;
        double trust =
            st_square(st_square(fit->error) / total); /* little, if it is itself unsure */
        squares += trust * (st_square(residual) - share * trial->variance);
        degrees += trust * share;
    }
    fit->error = sqrt(fmax(st_square(least_error), squares / degrees));
}

static bool solve(st_race *race, const st_race_workload *workload, st_regression *fit) {
    const st_cost_model *model = &workload->model;
    int terms = FIRST_TRAIT + model->traits.count;
    fit->terms = fit->system.count = 0;
    for (int i = 0; i < terms * (terms + 1); i++)
        if (ST_RACE_PUSH(race, &fit->system, 0))
            return false;
    fit->terms = terms;
    fit->error = fit->error > 0 ? fit->error : usual_error;
    for (int i = 0; i < terms; i++)
        *cell(fit, i, i) = 1 / st_square(i == 0            ? intercept_spread
                                         : i < FIRST_TRAIT ? feature_spread
                                                           : trait_spread);
    for (int32_t i = 0; i < workload->trials.count; i++) {
        const st_race_trial_state *trial = st_trial_at(race, workload->trials.items[i]);
        design row = design_of(race, workload, fit, trial);
        if (!trial->has_no_heat)
            observe_trial(workload, fit, &row, trial);
    }
    for (int32_t i = 0; fit == &model->by_knobs && i < model->duplicates.count; i++) {
        design row = design_of_traits(race, fit, model->duplicates.items[i].traits);
        observe_trial(workload, fit, &row, st_trial_at(race, model->duplicates.items[i].original));
    }
    invert(fit);
    return true;
}

static float *hope_at(const st_cost_model *model, int a, int b) {
    return &model->hopes[a < b ? a * ST_MOST_TRAITS + b : b * ST_MOST_TRAITS + a];
}

static void lower_hopes(const st_race *race, const st_cost_model *model, st_traits traits,
                        double hope) {
    for (int a = 0; a < race->options.knob_count; a++) {
        for (int b = 0; b < a && traits.of[a] >= 0; b++) {
            float *known = traits.of[b] < 0 ? NULL : hope_at(model, traits.of[a], traits.of[b]);
            if (known && hope < *known)
                *known = (float)hope;
        }
    }
}

/* A surprise that the regression's error explains raises no hope. */
static double hope_from(const st_race *race, const st_race_workload *workload,
                        const st_race_trial_state *trial) {
    const st_regression *fit = &workload->model.with_plans;
    if (trial->state != ST_TIMED)
        return trial->state == ST_STARTED ? 0 : untried_hope;
    double share, surprise = surprise_of(race, workload, fit, trial, &share);
    return surprise > 2 * sqrt((st_square(fit->error) + trial->variance) / share) ? surprise : 0;
}

/* Whether the planner's predictions are right but for a common factor, over plans that differ. */
static bool is_planner_right(const st_race *race, const st_race_workload *workload) {
    double count = 0, sum = 0, squares = 0, least = INFINITY, most = -INFINITY;
    for (int32_t i = 0; i < workload->timed.count; i++) {
        const st_race_trial_state *trial = st_trial_at(race, workload->timed.items[i]);
        double planned = trial->features[0] - log(trial->work);
        if (trial->state != ST_TIMED || trial->unpredicted || trial->has_no_heat)
            continue;
        count++;
        sum += trial->level - planned;
        squares += st_square(trial->level - planned);
        least = fmin(least, planned);
        most = fmax(most, planned);
    }
    return count >= LEAST_TO_TRUST && most - least >= 4 * trusted_error &&
           squares - sum * sum / count <= (count - 1) * st_square(trusted_error);
}

/* A trusted planner is also believed about any two traits that have each been timed. */
static void raise_hopes(const st_race *race, const st_race_workload *workload) {
    const st_cost_model *model = &workload->model;
    bool is_known[ST_MOST_TRAITS] = {false};
    for (int32_t i = 0; model->is_trusted && i < workload->timed.count + model->duplicates.count;
         i++) {
        const st_race_duplicate *twin =
            i < workload->timed.count ? NULL : &model->duplicates.items[i - workload->timed.count];
        const int16_t *traits =
            twin ? twin->traits.of : st_trial_at(race, workload->timed.items[i])->traits.of;
        for (int knob = 0; knob < race->options.knob_count; knob++)
            if (traits[knob] >= 0)
                is_known[traits[knob]] = true;
    }
    for (int a = 0; a < model->traits.count; a++)
        for (int b = 0; b < a; b++)
            *hope_at(model, a, b) = is_known[a] && is_known[b] ? 0 : untried_hope;
}

static void fit_hopes(const st_race *race, const st_race_workload *workload) {
    const st_cost_model *model = &workload->model;
    raise_hopes(race, workload);
    for (int32_t i = 0; i < workload->trials.count; i++) {
        const st_race_trial_state *trial = st_trial_at(race, workload->trials.items[i]);
        if (trial->state == ST_TIMED || trial->state == ST_STARTED)
            lower_hopes(race, model, trial->traits, hope_from(race, workload, trial));
    }
    for (int32_t i = 0; i < model->duplicates.count; i++) {
        const st_race_duplicate *each = &model->duplicates.items[i];
        lower_hopes(race, model, each->traits,
                    hope_from(race, workload, st_trial_at(race, each->original)));
    }
}

/* Each fit weighs the trials by the error that the last one found. */
void st_fit_cost_model(st_race *race, st_race_workload *workload) {
    st_regression *fit = &workload->model.with_plans;
    if (!solve(race, workload, fit))
        return;
    workload->model.is_trusted = workload->is_thrifty && is_planner_right(race, workload);
    fit_hopes(race, workload);
    for (int32_t i = 0; i < workload->trials.count; i++) {
        st_race_trial_state *trial = st_trial_at(race, workload->trials.items[i]);
        design row = design_of(race, workload, fit, trial);
        fitted_value fitted = evaluate(fit, &row);
        trial->predicted = fitted.mean;
        trial->doubt =
            workload->model.is_trusted ? trusted_error : hypot(fitted.deviation, fit->error);
    }
    fit_error(race, workload, fit);
    if (workload->newcomers.count == 0 && solve(race, workload, &workload->model.by_knobs))
        fit_error(race, workload, &workload->model.by_knobs);
}

double st_hope_of(const st_race *race, const st_race_trial_state *trial) {
    const st_cost_model *model = &race->workloads[trial->workload].model;
    const int16_t *traits = trial->traits.of;
    float most = 0;
    for (int a = 0; a < race->options.knob_count; a++)
        for (int b = 0; b < a; b++)
            most =
                fmaxf(most, traits[a] < 0 || traits[b] < 0 ? untried_hope
                                                           : *hope_at(model, traits[a], traits[b]));
    return most;
}

void st_spend_hopes(st_race *race, const st_race_trial_state *trial) {
    lower_hopes(race, &race->workloads[trial->workload].model, trial->traits, 0);
}

double st_race_pair_hope(const st_race *race, int32_t workload, st_knob_value a, st_knob_value b) {
    const st_cost_model *model = &race->workloads[workload].model;
    int first = find_trait(model, a), second = find_trait(model, b);
    return first < 0 || second < 0 ? untried_hope : *hope_at(model, first, second);
}

st_forecast st_race_forecast(const st_race *race, int32_t workload, int32_t budget,
                             const st_race_knobs *knobs) {
    const st_race_workload *own = &race->workloads[workload];
    st_traits traits = {0};
    for (int knob = 0; knob < race->options.knob_count; knob++)
        traits.of[knob] =
            (int16_t)find_trait(&own->model, (st_knob_value){knob, knobs->values[knob]});
    design row = design_of_traits(race, &own->model.by_knobs, traits);
    fitted_value fitted = evaluate(&own->model.by_knobs, &row);
    return (st_forecast){fitted.mean - st_trial_at(race, own->leaders[budget])->level,
                         st_optimism(own, budget) *
                                 hypot(fitted.deviation, own->model.by_knobs.error) -
                             st_indifference(own)};
}
