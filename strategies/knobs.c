/* The table of knobs, and candidates as text and JSON. */
#include "strategies/knobs.h"

#include "core/base/pool.h"
#include "core/program.h"
#include "core/text/json.h"
#include "strategies/lossy/prune.h"
#include "strategies/memory/checkpoint/checkpoint.h"
#include "strategies/step/microbatch/microbatch.h"

#include <stdio.h>
#include <string.h>

static st_names mem_opt_names(void) {
    static const char *const names[ST_MEM_OPT_COUNT] = {
        "default_mem_opt",      "no_mem_opt",          "manual",
        "heuristics",           "swapping_heuristics", "recomputation_heuristics",
        "scheduling_heuristics"};
    return ST_NAMES(names, ST_MEM_OPT_COUNT);
}

static st_names pattern_names(void) {
    static const char *const names[ST_PRUNE_PATTERN_COUNT] = {"unstructured", "2:4", "channel"};
    return ST_NAMES(names, ST_PRUNE_PATTERN_COUNT);
}

static st_names precision_names(void) {
    return ST_NAMES(st_precision_names, ST_PRECISION_COUNT);
}

static st_names sharding_names(void) {
    static const char *const names[ST_SHARDING_COUNT] = {"none", "zero1", "zero2", "zero3"};
    return ST_NAMES(names, ST_SHARDING_COUNT);
}

static st_names switch_names(void) {
    static const char *const names[] = {"false", "true"};
    return ST_NAMES(names, ST_COUNT(names));
}

typedef enum {
    CHOICE,
    NUMBERED_CHOICE, /* may be given by its index too */
    SWITCH,
    SHARE,    /* a number in [0, 1) */
    FRACTION, /* a number in [0, 1] */
    SEED,     /* a whole number in [0, WHOLE_END) */
    PARTS,    /* a whole number in [1, ST_MAX_MICROBATCHES] */
    RANKS,    /* a whole number in [0, WHOLE_END) */
} knob_kind;

enum { WHOLE_END = 1000000000 };

typedef struct {
    const char *name;
    const char *summary;
    knob_kind kind;
    st_knob_class class;
    st_names (*choices)(void);
    double usual, off; /* the default, and the value with which it changes nothing */
    double thriftiest;
    bool on_request; /* searched only if the user lists values */
    bool refines;    /* it means nothing while the knob before it is off */
    bool outside;    /* our own executor cannot heed it */
} knob_row;

static const knob_row knobs[ST_KNOB_COUNT] = {
    [ST_KNOB_CHECKPOINT] = {"checkpoint", "which activations are recomputed instead of kept",
                            CHOICE, ST_CLASS_MEMORY, st_checkpoint_names,
                            .thriftiest = ST_TRY_EACH},
    [ST_KNOB_MEM_OPT] = {"mem_opt", "what else is done to lower the peak", NUMBERED_CHOICE,
                         ST_CLASS_MEMORY, mem_opt_names, .off = ST_NO_MEM_OPT,
                         .thriftiest = ST_MEM_OPT_HEURISTICS},
    [ST_KNOB_OPERATOR_FUSION] = {"operator_fusion", "run several operations in one kernel", SWITCH,
                                 ST_CLASS_REWRITE, switch_names, .usual = 1, .thriftiest = 1},
    [ST_KNOB_CONSTANT_FOLDING] = {"constant_folding", "compute once what never changes", SWITCH,
                                  ST_CLASS_REWRITE, switch_names, .usual = 1, .thriftiest = 1},
    [ST_KNOB_GRAPH_OPTIMIZATION] = {"graph_optimization", "remove needless and repeated work",
                                    SWITCH, ST_CLASS_REWRITE, switch_names, .usual = 1,
                                    .thriftiest = 1},
    [ST_KNOB_PRUNING] = {"pruning", "the share of the weights to remove (lossy)", SHARE,
                         ST_CLASS_LOSSY, .on_request = true},
    [ST_KNOB_PRUNING_PATTERN] = {"pruning_pattern", "which weights are removed together", CHOICE,
                                 ST_CLASS_LOSSY, pattern_names, .on_request = true,
                                 .refines = true},
    [ST_KNOB_DISTILLATION] = {"distillation",
                              "the share of the blocks that a student keeps, or 0 (lossy)", SHARE,
                              ST_CLASS_LOSSY, .on_request = true},
    [ST_KNOB_OPTIMIZER_IN_BACKWARD] = {"optimizer_in_backward",
                                       "update each weight as soon as its gradient is there",
                                       SWITCH, ST_CLASS_EXECUTION, switch_names,
                                       .thriftiest = ST_TRY_EACH},
    [ST_KNOB_PRECISION] =
        {"precision",
         "tf32 rounds the factors of products; bf16 also stores activations in 16 bits", CHOICE,
         ST_CLASS_ROUNDING, precision_names, .on_request = true},
    [ST_KNOB_SOLVER_SEED] = {"solver_seed", "of the random search of checkpoint=solver", SEED,
                             ST_CLASS_EXECUTION, .on_request = true},
    [ST_KNOB_MICROBATCHES] = {"microbatches",
                              "run the batch in this many parts, and add up their gradients", PARTS,
                              ST_CLASS_EXECUTION, .usual = 1, .off = 1,
                              .thriftiest = ST_MAX_MICROBATCHES, .on_request = true},
    [ST_KNOB_COMPILE] = {"compile", "use the framework's compiler, with --torch or --runner",
                         SWITCH, ST_CLASS_EXECUTION, switch_names, .on_request = true,
                         .outside = true},
    [ST_KNOB_COMPILE_MEMORY_BUDGET] = {"compile_memory_budget",
                                       "the share of the activations that this compiler may keep",
                                       FRACTION, ST_CLASS_MEMORY, .usual = 1, .off = 1,
                                       .thriftiest = 1, .on_request = true, .refines = true,
                                       .outside = true},
    [ST_KNOB_CHUNKED_LOSS] = {"chunked_loss",
                              "compute the output layer and the loss in pieces, with --torch",
                              SWITCH, ST_CLASS_MEMORY, switch_names, .thriftiest = ST_TRY_EACH,
                              .on_request = true, .outside = true},
    [ST_KNOB_SHARDING] = {"sharding",
                          "divide the optimizer's state among a group's ranks (zero1), the "
                          "gradients too (zero2), or the weights as well (zero3), with --torch",
                          CHOICE, ST_CLASS_SHARDING, sharding_names,
                          .thriftiest = ST_SHARDING_ZERO3, .on_request = true, .outside = true},
    [ST_KNOB_SHARD_RANKS] = {"shard_ranks", "how many ranks share one copy of a sharded model",
                             RANKS, ST_CLASS_SHARDING, .on_request = true, .refines = true,
                             .outside = true},
};

static bool is_whole(const knob_row *row) {
    return row->kind == SEED || row->kind == PARTS || row->kind == RANKS;
}

st_candidate st_candidate_default(void) {
    st_candidate candidate;
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++)
        candidate.values[knob] = knobs[knob].usual;
    return candidate;
}

st_candidate st_candidate_plainest_like(const st_candidate *candidate) {
    st_candidate plainest;
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++) {
        bool is_idle =
            knob > 0 && knobs[knob].refines && plainest.values[knob - 1] == knobs[knob - 1].off;
        bool stays = knobs[knob].class == ST_CLASS_LOSSY && !is_idle;
        plainest.values[knob] = stays ? candidate->values[knob] : knobs[knob].off;
    }
    return plainest;
}

st_candidate st_candidate_plainest(void) {
    st_candidate usual = st_candidate_default();
    return st_candidate_plainest_like(&usual);
}

bool st_candidate_is_lossy(const st_candidate *candidate) {
    st_candidate model = st_candidate_plainest_like(candidate), unchanged = st_candidate_plainest();
    return !st_candidate_equal(&model, &unchanged);
}

bool st_candidate_equal(const st_candidate *a, const st_candidate *b) {
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (a->values[knob] != b->values[knob])
            return false;
    return true;
}

st_knob_class st_knob_class_of(st_knob knob) {
    return knobs[knob].class;
}

double st_knob_thriftiest(st_knob knob) {
    return knobs[knob].thriftiest;
}

bool st_knob_is_outside(st_knob knob) {
    return knobs[knob].outside;
}

const char *st_knob_name(st_knob knob) {
    return knobs[knob].name;
}

const char *st_knob_summary(st_knob knob) {
    return knobs[knob].summary;
}

st_label st_knob_format(st_knob knob, double value) {
    st_label label;
    if (knobs[knob].choices)
        snprintf(label.text, sizeof label.text, "%s",
                 st_names_at(knobs[knob].choices(), (int)value));
    else
        snprintf(label.text, sizeof label.text, "%.15g", value);
    return label;
}

int st_knob_choice_count(st_knob knob) {
    const knob_row *row = &knobs[knob];
    return row->on_request || !row->choices ? 1 : row->choices().count;
}

double st_knob_choice(st_knob knob, int index) {
    if (!knobs[knob].choices)
        return knobs[knob].usual;
    return ((int)knobs[knob].usual + index) % st_knob_choice_count(knob);
}

void st_knob_format_choices(st_knob knob, char *text, size_t capacity) {
    if (knobs[knob].kind == SEED)
        snprintf(text, capacity, "0, or any whole number up to %d", WHOLE_END - 1);
    else if (knobs[knob].kind == PARTS)
        snprintf(text, capacity, "1, or any divisor of the batch up to %d", ST_MAX_MICROBATCHES);
    else if (knobs[knob].kind == RANKS)
        snprintf(text, capacity, "0 for the whole group, or any divisor of --ranks-per-trial");
    else if (knobs[knob].kind == FRACTION)
        snprintf(text, capacity, "1, or any number down to 0");
    else if (!knobs[knob].choices)
        snprintf(text, capacity, "0, or any number above it and below 1");
    else if (knobs[knob].kind == SWITCH)
        snprintf(text, capacity, knobs[knob].usual ? "true, false" : "false, true");
    else
        st_names_join(knobs[knob].choices(), text, capacity);
}

st_status st_knob_parse(const char *name, st_knob *knob, st_error *error) {
    int index;
    ST_TRY(st_names_parse(ST_NAMES_OF_ROWS(knobs, ST_KNOB_COUNT), "knob", name, &index, error));
    *knob = (st_knob)index;
    return ST_OK;
}

static st_status refuse_value(st_knob knob, const char *text, st_error *error) {
    char choices[256];
    st_knob_format_choices(knob, choices, sizeof choices);
    return ST_FAIL(error, ST_BAD_INPUT, "%s cannot be \"%s\"; the choices are %s%s",
                   knobs[knob].name, text, choices,
                   knobs[knob].kind == NUMBERED_CHOICE ? ", or their numbers from 0" : "");
}

st_status st_knob_parse_value(st_knob knob, const char *text, double *value, st_error *error) {
    static const char *const other_switch_names[] = {"0", "1", "no", "yes", "off", "on"};
    const knob_row *row = &knobs[knob];
    int index = st_names_find(ST_NAMES(other_switch_names, ST_COUNT(other_switch_names)), text);
    double number = 0;
    bool numeric = st_parse_number(text, &number, error) == ST_OK;
    if (row->kind == SWITCH && index >= 0) {
        *value = index % 2;
    } else if (is_whole(row)) {
        double end = row->kind == PARTS ? ST_MAX_MICROBATCHES + 1 : WHOLE_END;
        if (!numeric || number < row->off || number >= end || number != (int)number)
            return refuse_value(knob, text, error);
        *value = (int)number;
    } else if (row->kind == FRACTION) {
        if (!numeric || number < 0 || number > 1)
            return refuse_value(knob, text, error);
        *value = number == 0 ? 0 : number;
    } else if (row->kind == SHARE || (row->kind == NUMBERED_CHOICE && numeric)) {
        double end = row->choices ? row->choices().count : 1;
        if (!numeric || number < 0 || number >= end || (row->choices && number != (int)number))
            return refuse_value(knob, text, error);
        *value = number == 0 ? 0 : number; /* not -0 */
    } else {
        char what[64];
        snprintf(what, sizeof what, "%s value", row->name);
        ST_TRY(st_names_parse(row->choices(), what, text, &index, error));
        *value = index;
    }
    return ST_OK;
}

void st_candidate_format(const st_candidate *candidate, char *text, size_t capacity) {
    size_t used = 0;
    for (st_knob knob = 0; knob < ST_KNOB_COUNT && used < capacity; knob++)
        if (knob == 0 || candidate->values[knob] != knobs[knob].usual)
            used += (size_t)snprintf(text + used, capacity - used, "%s%s=%s", used ? " " : "",
                                     knobs[knob].name,
                                     st_knob_format(knob, candidate->values[knob]).text);
}

json_t *st_knob_value_to_json(st_knob knob, double value) {
    if (knobs[knob].kind == SWITCH)
        return json_boolean(value != 0);
    if (is_whole(&knobs[knob]))
        return json_integer((json_int_t)value);
    return knobs[knob].choices ? json_string(st_knob_format(knob, value).text) : json_real(value);
}

json_t *st_candidate_to_full_json(const st_candidate *candidate) {
    json_t *object = json_object();
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        object = st_json_put(object, knobs[knob].name,
                             st_knob_value_to_json(knob, candidate->values[knob]));
    return object;
}

json_t *st_candidate_to_json(const st_candidate *candidate) {
    json_t *object = st_candidate_to_full_json(candidate);
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (knobs[knob].outside && candidate->values[knob] == knobs[knob].off)
            json_object_del(object, knobs[knob].name);
    return object;
}

st_status st_knob_value_from_json(st_knob knob, const json_t *json, double *value,
                                  st_error *error) {
    char number[32];
    snprintf(number, sizeof number, "%.17g", json_number_value(json));
    const char *text = json_is_number(json)    ? number
                       : json_is_boolean(json) ? st_names_at(switch_names(), json_is_true(json))
                                               : json_string_value(json);
    if (!text)
        return ST_FAIL(error, ST_BAD_INPUT, "the value of %s is not text, a number or a boolean",
                       knobs[knob].name);
    return st_knob_parse_value(knob, text, value, error);
}

st_status st_candidate_from_json(const json_t *object, st_candidate *candidate, st_error *error) {
    if (!json_is_object(object))
        return ST_FAIL(error, ST_BAD_INPUT, "the candidate is not an object of knobs");
    st_candidate parsed = st_candidate_plainest();
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)object, name, value) {
        st_knob knob;
        ST_TRY(st_knob_parse(name, &knob, error));
        ST_TRY(st_knob_value_from_json(knob, value, &parsed.values[knob], error));
    }
    *candidate = parsed;
    return ST_OK;
}
