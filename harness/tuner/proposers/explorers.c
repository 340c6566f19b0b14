/* A race's search away from its leader. It proposes the candidates that may beat the leader if the
 * cost model's doubts fall their way: most of all those with pairs of values that have never been
 * timed together, and as many such pairs in each as it can. */
#include "harness/tuner/proposers/proposers.h"

#include "core/base/hash.h"

#include <math.h>

enum {
    WAVE = 8,
    MOST_EXPLORERS = 128, /* of a contest */
    MOST_CONSIDERED = 4096,
    MOST_TRIES = 2,        /* of a pair that never comes to be timed */
    SETUP = ST_KNOB_COUNT, /* counts as one more knob */
};

/* What a further new pair, or one that has never fitted, is worth in time. */
static const double new_pair_worth = 0.03, unfit_pair_cost = 0.1;

typedef struct {
    double hope;
    int32_t tries;
    bool fits, is_timed;
} pair;

/* A point has an index into the values of each axis, which is a knob that has several. */
typedef struct {
    int at[SETUP + 1];
    st_forecast forecast;
} point;

typedef struct {
    st_pool pool;
    st_trial_key centre;
    st_space space;
    int first_setup, axis_count, value_count;
    struct {
        int knob, count, first_value;
    } axes[SETUP + 1];
    pair *pairs; /* for each two values */
    ST_LIST(point) points;
} map;

static st_knob_value value_at(const map *self, int axis, int index) {
    int knob = self->axes[axis].knob;
    return (st_knob_value){knob, knob == SETUP ? self->first_setup + index
                                               : self->space.values[knob][index]};
}

static pair *pair_at(const map *self, const point *where, int a, int b) {
    return &self->pairs[(int64_t)(self->axes[a].first_value + where->at[a]) * self->value_count +
                        self->axes[b].first_value + where->at[b]];
}

static st_trial_key key_at(const map *self, const point *where) {
    st_trial_key key = self->centre;
    for (int axis = 0; axis < self->axis_count; axis++) {
        st_knob_value value = value_at(self, axis, where->at[axis]);
        if (value.knob == SETUP)
            key.setup = (int32_t)value.value;
        else
            key.candidate.values[value.knob] = value.value;
    }
    return key;
}

/* False if the key lies off the axes. */
static bool locate(const map *self, const st_trial_key *key, point *where) {
    st_race_knobs knobs = st_knobs_of(key);
    for (int axis = 0; axis < self->axis_count; axis++) {
        int *at = &where->at[axis];
        for (*at = 0; value_at(self, axis, *at).value != knobs.values[self->axes[axis].knob];)
            if (++*at == self->axes[axis].count)
                return false;
    }
    return true;
}

/* Every lossy model has been started from, so only the leader's is explored. */
static bool draw_axes(const st_tuner *tuner, map *self) {
    const st_workload_entry *asked =
        st_asked(tuner, tuner->contests.items[self->centre.contest].workload);
    self->space = st_space_of(tuner, self->centre.contest);
    self->first_setup = asked->first_setup;
    for (int knob = 0; knob <= SETUP; knob++) {
        int count = knob == SETUP ? asked->setup_count : self->space.counts[knob];
        if (knob != SETUP && count == 1)
            self->centre.candidate.values[knob] = self->space.values[knob][0];
        if (count == 1 || (knob != SETUP && st_knob_class_of((st_knob)knob) == ST_CLASS_LOSSY))
            continue;
        self->axes[self->axis_count].knob = knob;
        self->axes[self->axis_count].count = count;
        self->axes[self->axis_count++].first_value = self->value_count;
        self->value_count += count;
    }
    self->pairs = ST_NEW(&self->pool, pair, (int64_t)self->value_count * self->value_count);
    return self->pairs != NULL;
}

static void note_trials(const st_tuner *tuner, map *self) {
    const st_trials *trials = &tuner->contests.items[self->centre.contest].trials;
    for (int32_t i = 0; i < trials->count; i++) {
        const st_trial *trial = st_source_of(trials->items[i]);
        point where;
        bool is_there = locate(self, &trials->items[i]->key, &where);
        for (int a = 0; is_there && a < self->axis_count; a++) {
            for (int b = 0; b < a; b++) {
                pair *each = pair_at(self, &where, a, b);
                each->tries++;
                each->fits |= trial->row.status == ST_STATUS_OK;
                each->is_timed |= trial->row.status == ST_STATUS_OK && trial->ran;
            }
        }
    }
}

static void note_hopes(const st_tuner *tuner, map *self, int a, int b) {
    int32_t workload = tuner->contests.items[self->centre.contest].workload;
    point where;
    for (where.at[a] = 0; where.at[a] < self->axes[a].count; where.at[a]++) {
        for (where.at[b] = 0; where.at[b] < self->axes[b].count; where.at[b]++) {
            pair *each = pair_at(self, &where, a, b);
            if (each->is_timed || each->tries < MOST_TRIES)
                each->hope =
                    st_race_pair_hope(tuner->race, workload, value_at(self, a, where.at[a]),
                                      value_at(self, b, where.at[b]));
        }
    }
}

/* All the points that have no trial yet. Of a large space, some that share about half of their
 * values with the leader. */
static bool list_points(const st_tuner *tuner, map *self) {
    const st_contest *contest = &tuner->contests.items[self->centre.contest];
    double size = 1;
    point centre = {0};
    for (int axis = 0; axis < self->axis_count; axis++)
        size *= self->axes[axis].count;
    bool has_centre = locate(self, &self->centre, &centre);
    for (int i = 0; i < fmin(size, MOST_CONSIDERED); i++) {
        point where = {0};
        for (int axis = 0, rest = i; axis < self->axis_count; rest /= self->axes[axis++].count) {
            uint64_t draw =
                st_hash_integer(st_hash_integer((uint64_t)contest->explorers, i), axis) >> 8;
            where.at[axis] = size <= MOST_CONSIDERED ? rest % self->axes[axis].count
                             : has_centre && draw % 2
                                 ? centre.at[axis]
                                 : (int)(draw / 2 % (uint64_t)self->axes[axis].count);
        }
        st_trial_key key = key_at(self, &where);
        if (st_is_proposed(tuner, &key) || st_is_futile_sharding(tuner, &key) ||
            !st_is_worth_solving(tuner, &key, &self->centre))
            continue;
        st_race_knobs knobs = st_knobs_of(&key);
        where.forecast = st_race_forecast(tuner->race, contest->workload, contest->level, &knobs);
        if (!ST_PUSH(&self->pool, &self->points, where))
            return false;
    }
    return true;
}

/* The lower the better; infinity if it cannot beat the leader. Values that have only missed the
 * budget have never been timed, but that doubt is no reason to plan them again. */
static double score_of(const map *self, const point *where) {
    double hope = 0;
    int fresh = 0, unfit = 0;
    for (int a = 0; a < self->axis_count; a++) {
        for (int b = 0; b < a; b++) {
            const pair *each = pair_at(self, where, a, b);
            hope = fmax(hope, each->hope);
            fresh += each->hope > 0 && each->tries == 0;
            unfit += each->tries > 0 && !each->fits;
        }
    }
    double best = where->forecast.mean - hope - (unfit ? 0 : where->forecast.reach);
    return best >= 0 || (unfit && hope == 0)
               ? INFINITY
               : best - new_pair_worth * fresh + unfit_pair_cost * unfit;
}

static st_status propose_best(st_tuner *tuner, map *self, bool *found, st_error *error) {
    point *best = NULL;
    double least = INFINITY;
    for (int32_t i = 0; i < self->points.count; i++) {
        double score = score_of(self, &self->points.items[i]);
        best = score < least ? &self->points.items[i] : best;
        least = fmin(score, least);
    }
    *found = best != NULL;
    if (!best)
        return ST_OK;
    for (int a = 0; a < self->axis_count; a++)
        for (int b = 0; b < a; b++)
            pair_at(self, best, a, b)->hope = 0;
    best->forecast.mean = INFINITY;
    tuner->contests.items[self->centre.contest].explorers++;
    st_trial_key key = key_at(self, best);
    return st_propose(tuner, &key, error);
}

static st_status explore(st_tuner *tuner, map *self, st_error *error) {
    if (!draw_axes(tuner, self) || !list_points(tuner, self))
        return ST_OUT_OF_MEMORY(error);
    note_trials(tuner, self);
    for (int a = 0; a < self->axis_count; a++)
        for (int b = 0; b < a; b++)
            note_hopes(tuner, self, a, b);
    bool found = true;
    for (int i = 0; found && i < WAVE; i++)
        ST_TRY(propose_best(tuner, self, &found, error));
    return ST_OK;
}

st_status st_propose_explorers(st_tuner *tuner, int32_t contest, st_error *error) {
    const st_contest *own = &tuner->contests.items[contest];
    if (own->explorers >= MOST_EXPLORERS || tuner->settings->objective == ST_OBJECTIVE_MEMORY ||
        !st_race_wants_more(tuner->race, own->workload, own->level))
        return ST_OK;
    map self = {.centre = st_leader_of(tuner, contest)->key};
    self.centre.contest = contest;
    st_status status = explore(tuner, &self, error);
    st_pool_release(&self.pool);
    return status;
}
