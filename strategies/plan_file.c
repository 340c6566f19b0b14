/* Three fingerprints say how much of a file still holds: the model's, the training graph's (to
 * which the schedule refers) and the buffers' before any swap (to which swaps and offsets refer).
 */
#include "strategies/plan_file.h"

#include "core/base/hash.h"
#include "core/text/json.h"
#include "core/text/utf8.h"
#include "strategies/by_module.h"
#include "strategies/kernel_choice.h"
#include "strategies/lower/pack.h"
#include "strategies/memory/mem_opt.h"
#include "strategies/memory_profile.h"
#include "strategies/planner.h"
#include "strategies/stages.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { FORMAT_VERSION = 1 };

static const char format_name[] = "steptune-plan";

static st_label hexadecimal(uint64_t fingerprint) {
    st_label label;
    snprintf(label.text, sizeof label.text, "%016" PRIx64, fingerprint);
    return label;
}

static uint64_t hash_shape(uint64_t hash, const st_shape *shape) {
    return st_hash(hash, shape->sizes, (size_t)shape->rank * sizeof(int64_t));
}

/* Of the inputs, the parameters and the output, in any order. Unlike the graph between them, these
 * do not depend on how a version imports the model. */
static st_label model_fingerprint(const st_workload *workload) {
    const st_graph *forward = workload->forward;
    uint64_t sum = hash_shape(0, &workload->output_shape);
    for (int32_t t = 0; t < forward->tensors.count; t++) {
        const st_tensor *tensor = forward->tensors.items[t];
        if (tensor->role == ST_ROLE_INPUT || st_is_weight(tensor))
            sum += hash_shape(st_hash_text(tensor->role == ST_ROLE_FROZEN, tensor->name),
                              &tensor->shape);
    }
    return hexadecimal(sum);
}

/* Without attributes, so that a plan holds for any learning rate. */
static st_label graph_fingerprint(const st_graph *graph) {
    uint64_t hash = 0;
    for (int32_t n = 0; n < graph->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        hash = st_hash_text(hash, st_op_describe(node->op)->name);
        for (int i = 0; i < node->input_count; i++)
            hash = hash_shape(st_hash_integer(hash, node->inputs[i]->id), &node->inputs[i]->shape);
    }
    return hexadecimal(hash);
}

/* Gives the file back, with the kernel of each call that has a choice, or NULL if it was NULL or
 * memory runs out. */
static json_t *add_kernels(json_t *file, const st_target *target, const st_program *program) {
    json_t *kernels = json_array();
    for (int32_t i = 0; i < program->instructions.count; i++) {
        const st_instruction *call = &program->instructions.items[i];
        const char *name = st_kernel_in_use(target, call);
        if (name && !call->node_runs[0].recomputed)
            kernels = st_json_append(kernels, json_pack("[is]", call->node->id, name));
    }
    if (!kernels ||
        (json_array_size(kernels) > 0 && json_object_set(file, "kernels", kernels) != 0)) {
        json_decref(file);
        file = NULL;
    }
    json_decref(kernels);
    return file;
}

json_t *st_plan_to_json(const st_problem *problem, const st_plan *plan) {
    const st_target *target = problem->target;
    json_t *schedule = json_array();
    for (int32_t i = 0; i < plan->schedule.count; i++)
        schedule = st_json_append(schedule, json_integer(plan->schedule.items[i]));
    json_t *offsets = json_array();
    for (int32_t b = 0; b < plan->program.buffers.count; b++)
        offsets = st_json_append(offsets, json_integer(plan->program.buffers.items[b].offset));
    json_t *swaps = json_array();
    for (int32_t i = 0; i < plan->swaps.count; i++) {
        st_swap swap = plan->swaps.items[i];
        swaps = st_json_append(swaps, json_pack("[iiiii]", swap.buffer, swap.used, swap.freed,
                                                swap.fetched, swap.needed));
    }
    const char *name = st_text_is_utf8(problem->workload->name) ? problem->workload->name : NULL;
    /* clang-format off */
    json_t *file = json_pack("{ss si ss so s{ss? ss} s{ss si sI} so sI so so ss so ss so so}",
        "format", format_name,
        "format_version", FORMAT_VERSION,
        "version", STEPTUNE_VERSION,
        "candidate", st_candidate_to_json(&plan->candidate),
        "model", "name", name, "fingerprint", model_fingerprint(problem->workload).text,
        "target", "device", target->device, "threads", target->threads,
                  "alignment", (json_int_t)target->alignment,
        "budget_bytes", problem->budget_bytes == ST_NO_BUDGET ? json_null()
                                                              : json_integer(problem->budget_bytes),
        "planned_peak_bytes", (json_int_t)plan->program.arena_bytes,
        "by_module", st_plan_by_module(plan),
        "memory_profile", st_memory_profile(&plan->program),
        "graph_fingerprint", graph_fingerprint(plan->graph).text,
        "schedule", schedule,
        "buffers_fingerprint", hexadecimal(plan->buffers_fingerprint).text,
        "swaps", swaps,
        "offsets", offsets);
    /* clang-format on */
    return add_kernels(file, target, &plan->program);
}

typedef struct {
    st_candidate candidate;
    const char *graph_fingerprint, *buffers_fingerprint;
    json_t *schedule, *swaps, *offsets, *kernels;
} saved_plan;

static st_status check_format(const json_t *file, st_error *error) {
    const char *format = json_string_value(json_object_get(file, "format"));
    json_int_t version = json_integer_value(json_object_get(file, "format_version"));
    if (!format || strcmp(format, format_name) != 0)
        return ST_FAIL(
            error, ST_BAD_INPUT,
            "not a plan; make one with `steptune plan -o` or `steptune export --to plan`");
    if (version < 1)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "the plan is damaged: format_version is not a whole number from 1");
    if (version > FORMAT_VERSION)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "the plan has format %lld, and this steptune reads up to %d; upgrade it",
                       version, FORMAT_VERSION);
    return ST_OK;
}

/* Whether it recomputes or swaps only as much as a budget made it. */
static bool was_fitted(const json_t *file) {
    st_candidate candidate;
    if (st_candidate_from_json(json_object_get(file, "candidate"), &candidate, &(st_error){0}) !=
        ST_OK)
        return false;
    const json_t *schedule = json_object_get(file, "schedule");
    json_int_t last_node = -1;
    for (size_t i = 0; i < json_array_size(schedule); i++)
        if (json_integer_value(json_array_get(schedule, i)) > last_node)
            last_node = json_integer_value(json_array_get(schedule, i));
    bool recomputes = (json_int_t)json_array_size(schedule) - 1 > last_node;
    st_heuristics heuristics = st_heuristics_of(&candidate);
    return candidate.values[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_SOLVER ||
           (heuristics.recomputation && recomputes) ||
           (heuristics.swapping && json_array_size(json_object_get(file, "swaps")) > 0);
}

st_status st_plan_file_budget(const json_t *file, int64_t *budget_bytes, st_error *error) {
    ST_TRY(check_format(file, error));
    const json_t *budget = json_object_get(file, "budget_bytes");
    if (!budget && was_fitted(file)) /* the budget is not known, but it was at least this */
        budget = json_object_get(file, "planned_peak_bytes");
    *budget_bytes = json_is_integer(budget) ? json_integer_value(budget) : ST_NO_BUDGET;
    if (*budget_bytes <= 0 || (budget && !json_is_integer(budget) && !json_is_null(budget)))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "the plan is damaged: its budget is not a whole number of bytes, nor null");
    return ST_OK;
}

static st_status parse(const st_workload *workload, const json_t *file, saved_plan *saved,
                       st_error *error) {
    ST_TRY(check_format(file, error));
    json_error_t fault;
    json_t *candidate;
    const char *model;
    if (json_unpack_ex((json_t *)file, &fault, 0, "{so s{ss} ss so s?o ss so s?o}", "candidate",
                       &candidate, "model", "fingerprint", &model, "graph_fingerprint",
                       &saved->graph_fingerprint, "schedule", &saved->schedule, "swaps",
                       &saved->swaps, "buffers_fingerprint", &saved->buffers_fingerprint, "offsets",
                       &saved->offsets, "kernels", &saved->kernels) != 0)
        return json_error_code(&fault) == json_error_out_of_memory
                   ? ST_OUT_OF_MEMORY(error)
                   : ST_FAIL(error, ST_BAD_INPUT, "the plan is damaged: %s", fault.text);
    if (strcmp(model, model_fingerprint(workload).text) != 0) {
        const char *name =
            json_string_value(json_object_get(json_object_get(file, "model"), "name"));
        return ST_FAIL(
            error, ST_BAD_INPUT,
            "the plan is for another model (\"%.200s\"): its inputs, parameters, sizes or "
            "--freeze differ from those of \"%.200s\"",
            name ? name : "", workload->name);
    }
    return st_candidate_from_json(candidate, &saved->candidate, error);
}

static st_status integer_at(const json_t *array, const char *key, size_t index, int64_t limit,
                            int64_t *value, st_error *error) {
    const json_t *item = json_array_get(array, index);
    *value = json_integer_value(item);
    if (!json_is_integer(item) || *value < 0 || *value > limit)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "the plan is damaged: %s[%zu] is not a whole number from 0 to %" PRId64, key,
                       index, limit);
    return ST_OK;
}

static st_status read_schedule(const json_t *steps, st_plan *plan, st_error *error) {
    int32_t nodes = plan->graph->nodes.count;
    if (json_array_size(steps) > (size_t)nodes * ST_MAX_STEPS_PER_NODE)
        return ST_FAIL(error, ST_BAD_INPUT, "the schedule has more than %d steps for each node",
                       ST_MAX_STEPS_PER_NODE);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        int64_t node;
        ST_TRY(integer_at(steps, "schedule", i, nodes - 1, &node, error));
        if (!ST_PUSH(&plan->pool, &plan->schedule, (int32_t)node))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

static st_status read_swaps(const json_t *list, st_plan *plan, st_error *error) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        int64_t fields[5];
        for (int field = 0; field < ST_COUNT(fields); field++)
            ST_TRY(integer_at(json_array_get(list, i), "a swap's fields", field, INT32_MAX,
                              &fields[field], error));
        st_swap swap = {(int32_t)fields[0], (int32_t)fields[1], (int32_t)fields[2],
                        (int32_t)fields[3], (int32_t)fields[4]};
        if (!ST_PUSH(&plan->pool, &plan->swaps, swap))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

static st_status read_offsets(const json_t *offsets, int64_t alignment, st_program *program,
                              st_error *error) {
    if (json_array_size(offsets) != (size_t)program->buffers.count)
        return ST_FAIL(error, ST_BAD_INPUT, "the plan is damaged: %zu offsets for %d buffers",
                       json_array_size(offsets), program->buffers.count);
    for (int32_t b = 0; b < program->buffers.count; b++) {
        int64_t *offset = &program->buffers.items[b].offset;
        ST_TRY(integer_at(offsets, "offsets", (size_t)b, ST_MAX_ARENA_BYTES, offset, error));
        if (*offset % alignment)
            return ST_FAIL(error, ST_BAD_INPUT,
                           "the offsets are illegal: offsets[%d] is no multiple of %" PRId64, b,
                           alignment);
    }
    return st_pack_check(program->buffers.items, program->buffers.count, &program->arena_bytes,
                         error);
}

/* A call whose kernel cannot be had keeps the device's choice, for which it has the workspace. */
static st_status read_kernels(json_t *list, const st_target *target, st_program *program,
                              st_plan *plan, st_error *error) {
    if (list && !json_is_array(list))
        return ST_FAIL(error, ST_BAD_INPUT, "the plan is damaged: kernels is not a list");
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_int_t node;
        const char *name;
        if (json_unpack(json_array_get(list, i), "[Is!]", &node, &name) != 0 || node < 0 ||
            node > INT32_MAX)
            return ST_FAIL(error, ST_BAD_INPUT,
                           "the plan is damaged: kernels[%zu] is not a node's number and a name",
                           i);
        bool possible;
        ST_TRY(st_use_kernel(target, program, (int32_t)node, name, &possible, error));
        if (!possible && !plan->lacking_kernel &&
            !(plan->lacking_kernel = st_pool_format(&plan->pool, "%.100s", name)))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

/* Leaves `replayed` false if the decisions were made for another graph or other buffers. */
static st_status replay(const st_lowering *lowering, const saved_plan *saved, st_plan *plan,
                        bool *replayed, st_error *error) {
    const st_target *target = lowering->target;
    if (strcmp(saved->graph_fingerprint, graph_fingerprint(plan->graph).text) != 0)
        return ST_OK;
    ST_TRY(read_schedule(saved->schedule, plan, error));
    ST_TRY(st_schedule_check(lowering->layouts, &plan->schedule, error));
    st_draft draft;
    ST_TRY(st_lower(&plan->pool, lowering, &plan->schedule, &draft, error));
    plan->buffers_fingerprint = st_buffers_fingerprint(&draft.program);
    if (strcmp(saved->buffers_fingerprint, hexadecimal(plan->buffers_fingerprint).text) != 0)
        return ST_OK;
    ST_TRY(read_swaps(saved->swaps, plan, error));
    ST_TRY(st_swaps_check(&draft, &plan->swaps, error));
    if (plan->swaps.count > 0 && target->swap_bytes_per_second == 0)
        return ST_FAIL(error, ST_BAD_INPUT, "the plan swaps, but %s", target->why_no_swapping);
    ST_TRY(st_add_swaps(&draft, &plan->swaps, error));
    ST_TRY(read_offsets(saved->offsets, target->alignment, &draft.program, error));
    ST_TRY(st_link(&draft, error));
    ST_TRY(read_kernels(saved->kernels, target, &draft.program, plan, error));
    *replayed = true;
    return st_plan_finish(lowering, plan, &draft, error);
}

st_status st_plan_from_json(const st_problem *problem, const json_t *file, st_plan **plan,
                            bool *replanned, st_error *error) {
    saved_plan saved = {0};
    ST_TRY(parse(problem->workload, file, &saved, error));
    st_plan *begun;
    st_lowering lowering;
    ST_TRY(st_plan_begin(problem, &saved.candidate, &begun, &lowering, error));
    bool replayed = false;
    st_status status = replay(&lowering, &saved, begun, &replayed, error);
    *replanned = !replayed;
    if (status == ST_OK && replayed) {
        *plan = begun;
        return ST_OK;
    }
    st_plan_destroy(begun);
    return status == ST_OK ? st_plan_create(problem, &saved.candidate, plan, error) : status;
}
