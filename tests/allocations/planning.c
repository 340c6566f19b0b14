/* Planning, and saving and replaying plans, without enough memory. */
#include "tests/support/planning.h"
#include "core/base/hash.h"
#include "kernels/devices.h"
#include "strategies/plan_file.h"
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/allocations/sweep.h"
#include "tests/support/test.h"

#include <stdio.h>

#define MLP "mlp:batch=64,inputs=32,width=64,layers=3,classes=4"
#define SMALL_MLP "mlp:batch=128,inputs=4,width=8,layers=2,classes=2"
#define GPT "gpt:layers=1,width=8,heads=2,seq=4,batch=2,vocab=5,dropout=0.1"
#define LLAMA "llama:layers=1,width=8,heads=2,kv_heads=1,hidden=4,seq=4,batch=2,vocab=5"
#define UNET "unet:batch=2,size=4,width=4,depth=1,classes=3"
#define EXPORTED STEPTUNE_SOURCE_DIR "/tests/cases/mistral-legacy-opset19/model.onnx"
#define REWRITES "operator_fusion=true constant_folding=true graph_optimization=true "

typedef enum { PLAIN, TENSOR_CORES, TIMED_CPU } target_kind;

typedef struct {
    const char *model, *settings;
    double budget_share; /* of the peak without a budget; 0 for none */
    target_kind target;
    st_purpose purpose;
    int ranks, loss_chunks;
    double clip_norm;
    bool is_nameless; /* without modules, so that blocks are found by their structure */
    bool is_marked;   /* as with --recompute and --swap */
} scenario;

/* The first ones have between them all that a plan file can hold. */
enum { SAVED_SCENARIOS = 3 };

/* Between them, they reach every pass. */
static const scenario scenarios[] = {
    {.model = MLP, "checkpoint=block mem_opt=swapping_heuristics", .budget_share = 0.8},
    {.model = GPT, REWRITES "checkpoint=balanced"},
    {.model = UNET, REWRITES "mem_opt=scheduling_heuristics", .target = TIMED_CPU},
    {.model = MLP, "checkpoint=none", .ranks = 2, .clip_norm = 1},
    {.model = MLP, "checkpoint=sqrt optimizer_in_backward=true"},
    {.model = SMALL_MLP, "checkpoint=solver", .budget_share = 0.9},
    {.model = SMALL_MLP,
     "checkpoint=solver mem_opt=heuristics operator_fusion=true",
     .budget_share = 0.7},
    {.model = MLP, "mem_opt=manual", .is_marked = true},
    {.model = MLP, "pruning=0.5"},
    {.model = MLP, "pruning=0.5 pruning_pattern=2:4"},
    {.model = MLP, "pruning=0.5 pruning_pattern=channel"},
    {.model = MLP, "distillation=0.5"},
    {.model = MLP, "microbatches=2", .purpose = ST_TO_PROBE, .ranks = 2},
    {.model = GPT, REWRITES "precision=bf16", .target = TENSOR_CORES},
    {.model = GPT, "mem_opt=heuristics"},
    {.model = GPT, "microbatches=2 mem_opt=scheduling_heuristics"},
    {.model = GPT, "microbatches=2", .purpose = ST_TO_VALIDATE},
    {.model = LLAMA, REWRITES "checkpoint=block"},
    {.model = UNET, "pruning=0.5 pruning_pattern=channel", .purpose = ST_TO_VALIDATE},
    {.model = UNET, REWRITES, .purpose = ST_TO_PROBE},
    {.model = EXPORTED, REWRITES "precision=bf16", .target = TENSOR_CORES},
    {.model = "mlp:batch=8,inputs=2,width=2,layers=1,classes=64", REWRITES, .loss_chunks = 2},
    {.model = LLAMA, "mem_opt=scheduling_heuristics"},
    {.model = MLP, "checkpoint=block", .is_nameless = true},
};

typedef struct {
    char name[256];
    st_workload *workload;
    st_device *device;
    st_target target;
    st_problem problem;
    st_candidate candidate;
    st_plan *plan, *saved_plan;
    json_t *file, *saved_file;
    bool replanned;
    uint64_t contents; /* a hash of the leaves that were loaded */
} planning;

/* Any kernel is faster than the device's own choice. */
static double rigged_seconds(void *observer, const st_instruction *call) {
    (void)observer;
    return call->kernel ? 0.5 : 1;
}

/* Like a GPU's library, it needs memory to answer, and a workspace to add to a product in place. */
static st_status weigh_workspace(void *context, const st_instruction *call, int64_t *bytes,
                                 st_error *error) {
    (void)context;
    st_pool scratch = {0};
    bool had_memory = call->op != ST_OP_MATMUL || ST_NEW(&scratch, char, 1);
    st_pool_release(&scratch);
    *bytes = 0;
    for (int i = 2; call->op == ST_OP_MATMUL && i < call->input_count; i++)
        if (call->inputs[i].buffer == call->outputs[0].buffer)
            *bytes = 4 * st_shape_elements(&call->outputs[0].shape);
    return had_memory ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static void choose_target(planning *self, target_kind kind) {
    st_error error;
    self->target = test_target;
    if (kind == TENSOR_CORES) {
        self->target.speedups[ST_PRECISION_BF16] = 8;
        self->target.wants_causal = true;
        self->target.workspace_bytes = weigh_workspace;
    } else if (kind == TIMED_CPU) {
        ASSERT_OK(
            st_device_create("cpu", &(st_device_options){.threads = 1}, &self->device, &error));
        self->target = self->device->target;
        self->target.measured_seconds = rigged_seconds;
    }
}

static void set_up(planning *self, const scenario *chosen, const char *work) {
    static const char *const first_layer[] = {"*0"}, *const all[] = {"*"};
    st_error error;
    *self = (planning){.workload = test_model(chosen->model)};
    snprintf(self->name, sizeof self->name, "%s %.*s with %s", work,
             (int)strcspn(chosen->model, ":"), chosen->model, chosen->settings);
    self->workload->training.clip_norm = chosen->clip_norm;
    if (chosen->is_marked) {
        self->workload->recompute = (st_globs){first_layer, 1};
        self->workload->swap = (st_globs){all, 1};
    }
    for (int32_t n = 0; chosen->is_nameless && n < self->workload->forward->nodes.count; n++)
        self->workload->forward->nodes.items[n]->origin.module = "";
    choose_target(self, chosen->target);
    self->candidate = test_candidate(chosen->settings);
    self->problem = (st_problem){self->workload, &self->target,   ST_NO_BUDGET,
                                 chosen->ranks,  chosen->purpose, chosen->loss_chunks};
    ASSERT_OK(st_plan_create(&self->problem, &self->candidate, &self->saved_plan, &error));
    if (chosen->budget_share > 0) {
        int64_t peak_bytes = self->saved_plan->summary.planned_peak_bytes;
        self->problem.budget_bytes = (int64_t)(chosen->budget_share * (double)peak_bytes);
        st_plan_destroy(self->saved_plan);
        ASSERT_OK(st_plan_create(&self->problem, &self->candidate, &self->saved_plan, &error));
        ck_assert_int_lt(self->saved_plan->summary.planned_peak_bytes, peak_bytes);
    }
    self->saved_file = st_plan_to_json(&self->problem, self->saved_plan);
}

static void tear_down(planning *self) {
    json_decref(self->saved_file);
    st_plan_destroy(self->saved_plan);
    st_workload_destroy(self->workload);
    st_device_destroy(self->device);
}

/* Planning leaves folded constants and pruning's masks to be worked out when they are loaded. */
static st_status load_leaves(planning *self, st_error *error) {
    static int64_t elements[1 << 14];
    const st_program *program = &self->plan->program;
    self->contents = 0;
    for (int32_t i = 0; i < program->leaves.count; i++) {
        const st_tensor *leaf = program->leaves.items[i].tensor;
        if (!leaf->source || st_bytes(leaf) > (int64_t)sizeof elements)
            continue;
        ST_TRY(st_tensor_read(leaf, 0, st_elements(leaf), elements, error));
        self->contents = st_hash(self->contents, elements, (size_t)st_bytes(leaf));
    }
    return ST_OK;
}

static st_status make_plan(void *context, st_error *error) {
    planning *self = context;
    ST_TRY(st_plan_create(&self->problem, &self->candidate, &self->plan, error));
    return load_leaves(self, error);
}

static st_status replay_plan(void *context, st_error *error) {
    planning *self = context;
    return st_plan_from_json(&self->problem, self->saved_file, &self->plan, &self->replanned,
                             error);
}

static uint64_t conclude_plan(void *context, st_status status) {
    planning *self = context;
    uint64_t hash = 0;
    if (status == ST_OK) {
        st_plan *plan = self->plan;
        test_expect(!self->replanned, "it planned anew");
        const st_plan_summary *summary = &plan->summary;
        double figures[] = {(double)summary->lower_bound_bytes, (double)summary->live_peak_bytes,
                            summary->sparsity, summary->recomputed_flops,
                            summary->estimate.seconds};
        hash = st_hash(self->contents, figures, sizeof figures);
        hash = st_hash_integer(hash, (int64_t)st_program_fingerprint(&plan->program));
        for (int32_t i = 0; i < plan->layers.layers.count; i++)
            hash = st_hash_text(hash, plan->layers.layers.items[i].name);
        hash = test_hash_json(hash, st_plan_to_json(&self->problem, plan));
    }
    st_plan_destroy(self->plan);
    self->plan = NULL;
    return hash;
}

static st_status save_plan(void *context, st_error *error) {
    planning *self = context;
    self->file = st_plan_to_json(&self->problem, self->saved_plan);
    return self->file ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static uint64_t conclude_file(void *context, st_status status) {
    planning *self = context;
    return status == ST_OK ? test_hash_json(0, self->file) : 0;
}

static void sweep(const scenario *chosen, const char *name, test_work work) {
    planning self;
    set_up(&self, chosen, name);
    work.name = self.name;
    work.context = &self;
    test_sweep(&work);
    tear_down(&self);
}

TEST_EACH(a_plan_is_made_rightly_or_not_at_all, ST_COUNT(scenarios)) {
    sweep(&scenarios[iteration], "planning", (test_work){.attempt = make_plan, conclude_plan});
}

TEST_EACH(a_plan_is_saved_and_replayed_rightly_or_not_at_all, SAVED_SCENARIOS) {
    sweep(&scenarios[iteration], "saving", (test_work){.attempt = save_plan, conclude_file});
    sweep(&scenarios[iteration], "replaying", (test_work){.attempt = replay_plan, conclude_plan});
}
