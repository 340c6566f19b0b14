/* Ridge regression of the time on the planner's prediction, drawn toward taking it at its word. */
#include "harness/race/state.h"

#include <math.h>

enum { TERMS = 1 + ST_RACE_FEATURES };

/* How far it is believed to err before anything is seen, and with the weight of how many trials. */
static const double usual_error = 0.1, usual_error_weight = 3, least_error = 0.02;
static const double ridge = 0.02;

/* The normal equations, their right-hand side, and the identity that becomes their inverse. */
enum { ANSWER = TERMS, INVERSE, COLUMNS = INVERSE + TERMS };
typedef double equations[TERMS][COLUMNS];

/* The matrix is positive definite, so no pivoting is needed. */
static void solve(equations system) {
    for (int pivot = 0; pivot < TERMS; pivot++) {
        for (int row = 0; row < TERMS; row++) {
            double factor = row == pivot ? 1 - 1 / system[pivot][pivot]
                                         : system[row][pivot] / system[pivot][pivot];
            for (int column = COLUMNS - 1; column >= pivot; column--)
                system[row][column] -= factor * system[pivot][column];
        }
    }
}

static double as_planned(const st_race_trial *trial) {
    return trial->features[0] - log(trial->work);
}

/* Measured from the contest's first trial, so that the intercept alone carries the scale. */
static void terms_of(const st_race_trial *trial, const st_race_trial *origin, double terms[TERMS]) {
    terms[0] = 1;
    for (int i = 0; i < ST_RACE_FEATURES; i++)
        terms[1 + i] = trial->features[i] - origin->features[i];
}

void st_fit_cost_model(st_race *race, st_race_contest *contest) {
    if (contest->trials.count == 0)
        return;
    const st_race_trial *origin = &race->trials.items[contest->trials.items[0]].is;
    equations system = {{0}};
    double terms[TERMS], squares = 0;
    for (int i = 0; i < TERMS; i++) {
        system[i][i] = i == 0 ? 1e-9 : ridge;
        system[i][INVERSE + i] = 1;
    }
    contest->timed = 0;
    for (int32_t r = 0; r < contest->trials.count; r++) {
        const st_race_trial_state *trial = &race->trials.items[contest->trials.items[r]];
        if (trial->state != ST_TIMED)
            continue;
        contest->timed++;
        terms_of(&trial->is, origin, terms);
        for (int i = 0; i < TERMS; i++)
            for (int j = 0; j <= TERMS; j++)
                system[i][j] +=
                    terms[i] * (j < TERMS ? terms[j] : trial->estimate - as_planned(&trial->is));
    }
    solve(system);
    for (int32_t r = 0; r < contest->trials.count; r++) {
        st_race_trial_state *trial = &race->trials.items[contest->trials.items[r]];
        terms_of(&trial->is, origin, terms);
        trial->predicted = as_planned(&trial->is);
        trial->leverage = 0;
        for (int i = 0; i < TERMS; i++) {
            trial->predicted += system[i][ANSWER] * terms[i];
            for (int j = 0; j < TERMS; j++)
                trial->leverage += terms[i] * system[i][INVERSE + j] * terms[j];
        }
        if (trial->state == ST_TIMED)
            squares += pow(trial->estimate - trial->predicted, 2);
    }
    double degrees = usual_error_weight + fmax(contest->timed - 2, 0);
    contest->model_error = fmax(
        least_error, sqrt((usual_error_weight * usual_error * usual_error + squares) / degrees));
}
