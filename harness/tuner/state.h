/* Inside the tuner: its trials, and where it stands. */
#pragma once

#include "core/base/map.h"
#include "harness/protocol/protocol.h"
#include "harness/protocol/task.h"
#include "harness/race/race.h"
#include "harness/tuner/miss.h"
#include "harness/tuner/options.h"
#include "kernels/device.h"

/* What tells trials apart. Its bytes are hashed, so it must have no padding. */
typedef struct {
    int32_t contest, setup;
    st_candidate candidate;
} st_trial_key;

/* A candidate on one workload and budget. There is none until a proposer names it. */
typedef struct st_trial {
    st_trial_key key;
    enum {
        ST_KNOWN, /* only from an earlier attempt's results, where it has an id */
        ST_PROPOSED,
        ST_PLANNED,
        ST_ADMITTED, /* to be timed, or to have its original timed */
    } progress;
    st_trial_row row; /* its status is `ok` for as long as nothing speaks against it */
    const struct st_trial *original; /* that has the same program, and stands for it; or NULL */
    int32_t model;                   /* once admitted, its index among the setup's models */
    st_trial_row *left_over; /* its row, if an earlier attempt's time limit skipped it; or NULL */
    int32_t number_in_race;  /* or -1 */
    bool ran, recorded, plan_recorded;
    /* A baseline from outside the search. It is never checked or recorded, and has no id. */
    bool is_unlisted;

    /* From its plan. */
    bool is_exact;
    int64_t persistent_bytes;
    double memory_ms, swap_ms; /* parts of the predicted time */
    double overhead_share;     /* of it, for recomputing and awaiting swaps */
    uint64_t program;
    char *plan; /* JSON, on the heap for as long as it may be needed */

    int32_t visits;
    int64_t steps_taken;         /* in the last of those, untimed ones too */
    ST_LIST(st_step_time) steps; /* each of its slowest rank */
} st_trial;

typedef ST_LIST(st_trial *) st_trials;

/* One workload at one budget, which has one winner. */
typedef struct {
    int workload;
    int64_t budget_bytes;
    st_trials trials;        /* that have been proposed */
    st_map programs;         /* the trial that stands for each */
    int32_t smaller, larger; /* the workload's contests with the next budgets, or -1 */
    int32_t level;           /* how many have a smaller one */
    st_trial *inherited;     /* the copy of that contest's winner, or NULL */
    const st_trial *winner;  /* of an exhaustive search, as of its last wave; or NULL */
    st_trial *baselines[ST_BASELINE_COUNT]; /* the latest tried for each kind, or NULL */
    bool is_unbound;                        /* its leader would be the same without a budget */
    bool is_advised;

    /* Where the proposers stand. */
    int64_t next_start, next_of_all;
    double swept_sharding; /* to which a race has narrowed the sweep of all */
    int doublings;         /* of the size of a wave */
    st_trials seeds;
    bool is_seeded;
    int microbatch_waves, repairs, explorers;
    bool is_closing; /* its search is over, and only baselines may follow */
} st_contest;

/* The unchanged model, or one that lossy knobs make of it. */
typedef struct {
    st_candidate plainest;
    const st_trial *example; /* that fits, or NULL */
    bool judged;
    double validation_loss, vanishing, exploding;
    const char *failure;
} st_model_variant;

/* What the trials of one setup and kind of check are held to. */
typedef struct {
    st_candidate candidate;
    const char *plan; /* or NULL */
    int64_t peak_bytes;
    int tried; /* how many of the runner's references have been planned */
    json_t *runs[ST_REFERENCE_RUNS];
    json_t *check;
    const char *failure; /* why there is none, and so no trial of this kind */
} st_reference;

/* There is a kind of check for each precision, and another for its exact plans. */
enum { ST_CHECK_KINDS = 2 * ST_PRECISION_COUNT };

typedef struct {
    st_trial *example; /* any that fits, a lossless one if there is one; or NULL */
    bool probed;
    ST_LIST(st_model_variant) models; /* the unchanged one first */
    st_reference references[ST_CHECK_KINDS];
} st_setup_state;

/* One piece of a stage's work, which becomes a task. The stage gives the fields their meaning. */
typedef struct {
    st_trial *trial;
    int setup, number;
    int attempt;
} st_item;

/* The next stage begins when all the items that were listed are done, or for a stage with `offer`,
 * when the race says so. */
typedef struct {
    const char *activity;
    enum { ST_ON_ANY_GROUP, ST_ON_EVERY_GROUP, ST_ON_ALL_TOGETHER } where;
    bool essential; /* an item that fails is tried again, and if it keeps failing so does the tuning
                     */
    st_status (*begin)(st_tuner *tuner, st_error *error);
    st_task (*describe)(const st_tuner *tuner, const st_item *item, int group);
    bool (*offer)(st_tuner *tuner, int group, st_item *item, st_task *task);
    st_status (*tell)(st_tuner *tuner, const st_item *item, int group,
                      const st_task_outcome *outcome, st_error *error);
    st_status (*end)(st_tuner *tuner, st_error *error); /* may be NULL */
} st_stage;

typedef struct {
    bool busy;
    st_item item;
    double started_seconds;
    int32_t next_item, attempt; /* of a stage that runs on every group */
} st_group_state;

/* Of the wave that is being planned, which may take several passes. */
typedef struct {
    bool is_on;
    bool has_fit;   /* one of its plans could be timed */
    bool is_paused; /* by the time limit: the rest of it stays for the next wave */
    bool is_last;   /* it has only the baselines of a search that was stopped */
    bool is_called_off;
    double wave_seconds, first_seconds; /* when it began, and the first wave; NaN before */
} st_planning;

struct st_tuner {
    st_pool pool;
    st_tuner_options options;
    const st_settings *settings; /* for what holds for the whole run */
    st_survey survey;
    st_setup_state *setups;
    ST_LIST(st_contest) contests;
    int32_t levels; /* the most budgets of any workload */

    st_trials trials;
    st_map by_key;
    st_trials unlisted;
    st_map unlisted_programs;
    int64_t next_id;
    int32_t passed_ids;   /* how many of the first trials have ids below it */
    st_trials wave;       /* to be planned */
    st_trials admitted;   /* those of the last wave that are to be timed */
    st_trials duplicates; /* and those that have the program of another */
    st_race *race;        /* NULL unless the search is one */
    st_trials racing;     /* by their numbers there */
    bool has_admitted, has_result, hurried, was_cut_short;
    st_miss miss;
    st_planning planning;
    double now_seconds;

    const st_stage *const *stages, *const *stage;
    const st_stage *next_stage; /* where `end` wants to go, if not on */
    ST_LIST(st_item) items;
    int32_t next_item, items_done;
    st_group_state *groups;

    double reference_seconds; /* of the quickest reference run */
    double visit_seconds;     /* of all the visits that ran to their end, */
    int32_t timed_visits;     /* which are so many */
};

static inline bool st_searches(const st_tuner *tuner) {
    return tuner->settings->command == ST_FOR_TUNE;
}

/* How many ranks a plan's step is shared by. */
static inline int st_step_ranks(const st_tuner *tuner) {
    return tuner->options.imagined_ranks ? tuner->options.imagined_ranks
                                         : tuner->options.group_size;
}

static inline const st_workload_entry *st_asked(const st_tuner *tuner, int workload) {
    return &tuner->options.workloads->list.items[workload];
}

/* What the survey found of a setup's workload. */
static inline const st_surveyed_workload *st_surveyed(const st_tuner *tuner, int setup) {
    return &tuner->survey.workloads[tuner->survey.setups[setup].workload];
}

/* Whether the runner can shard a setup's model, given ranks to do it on. */
static inline bool st_offers_sharding(const st_tuner *tuner, int setup) {
    return st_capabilities_allow(st_surveyed(tuner, setup)->capabilities, ST_KNOB_SHARDING,
                                 ST_SHARDING_ZERO3);
}

static inline bool st_can_shard(const st_tuner *tuner, int setup) {
    return st_step_ranks(tuner) > 1 && st_offers_sharding(tuner, setup);
}

/* Whether the user chose the values of a knob. */
static inline bool st_is_listed(const st_tuner *tuner, int setup, st_knob knob) {
    return tuner->options.workloads->setups.items[setup]->listed.counts[knob] > 0;
}

static inline bool st_uses_solver(const st_trial *trial) {
    return trial->key.candidate.values[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_SOLVER;
}

static inline st_sharding st_sharding_of(const st_trial *trial) {
    return (st_sharding)trial->key.candidate.values[ST_KNOB_SHARDING];
}

/* Whether no checkpoints could bring it within its budget. */
static inline bool st_is_hopeless(const st_trial *trial) {
    return trial->row.lower_bound_bytes > trial->row.budget_bytes ||
           trial->persistent_bytes > trial->row.budget_bytes;
}

/* The trial that runs its program: itself, unless it is a duplicate or inherited. */
static inline const st_trial *st_source_of(const st_trial *trial) {
    return trial->original ? trial->original : trial;
}

static inline st_row_status st_fate(const st_trial *trial) {
    return st_source_of(trial)->row.status;
}

/* Nothing speaks against it, but it has no samples. */
static inline bool st_is_untimed(const st_trial *trial) {
    return trial->row.status == ST_STATUS_OK && trial->steps.count == 0;
}

/* The peak that a budget is held against: the measured one too, unless the runner has an arena. */
static inline int64_t st_held_bytes(const st_tuner *tuner, const st_trial *trial) {
    int64_t planned = trial->row.planned_peak_bytes,
            measured = st_source_of(trial)->row.measured_peak_bytes;
    return st_surveyed(tuner, trial->key.setup)->capabilities->has_arena || planned > measured
               ? planned
               : measured;
}

/* For the race, the setup is one more knob. */
static inline st_race_knobs st_knobs_of(const st_trial_key *key) {
    _Static_assert((int)ST_KNOB_COUNT < (int)ST_RACE_KNOBS, "the race has no room for the knobs");
    st_race_knobs knobs = {.values[ST_KNOB_COUNT] = key->setup};
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        knobs.values[knob] = key->candidate.values[knob];
    return knobs;
}

/* A search has references only for the unchanged model. `run` makes one for its own. */
static inline bool st_is_checkable(const st_tuner *tuner, const st_trial *trial) {
    return !trial->is_unlisted && (trial->model == 0 || !st_searches(tuner));
}

static inline int st_check_kind_of(const st_trial *trial) {
    return (int)trial->key.candidate.values[ST_KNOB_PRECISION] +
           (trial->is_exact ? ST_PRECISION_COUNT : 0);
}
